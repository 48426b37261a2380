/* The helper's frames and fields. */
#include <stdarg.h>

#include "base/io.h"
#include "helper.h"

/* One write, so that the agent passes it on in one piece. */
bool send_frame(int fd, uint32_t type, const void *payload, size_t size)
{
	struct agent_frame_header header = { type, (uint32_t)size };
	auto_free char *bytes = allocate(sizeof(header) + size);

	memcpy(mempcpy(bytes, &header, sizeof(header)), payload ?: "", size);
	return write_full(fd, bytes, sizeof(header) + size) == 0;
}

void give(uint32_t type, const void *payload, size_t size)
{
	if (!send_frame(STDOUT_FILENO, type, payload, size))
		_exit(EXIT_FAILURE);
}

void give_fields(uint32_t type, struct frame *fields)
{
	give(type, fields->payload, fields->size);
	frame_free(fields);
}

void refuse(int code, const char *format, ...)
{
	char message[PATH_MAX];
	struct frame fields = { 0 };
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	frame_add(&fields, "errno", "%d", code);
	frame_add(&fields, "message", "%s", message);
	give_fields(HELPER_ERROR, &fields);
	_exit(EXIT_FAILURE);
}

bool take(struct frame *frame)
{
	struct agent_frame_header header;

	frame_free(frame);
	if (read_full(STDIN_FILENO, &header, sizeof(header)) < 0 || header.size > HELPER_MAX_FRAME)
		return false;
	*frame = (struct frame){ header.type, header.size, allocate(header.size + 1) };
	return read_full(STDIN_FILENO, frame->payload, frame->size) == 0;
}

/* In a fork of the guest, the input ends early. */
void take_data(int fd, const char *what)
{
	auto_frame struct frame frame = { 0 };

	do {
		if (!take(&frame))
			refuse(EPIPE, "the data for %s was cut short", what);
		if (write_full(fd, frame.payload, frame.size) < 0)
			refuse_errno("cannot write %s", what);
	} while (frame.size > 0);
}

uint64_t number_of(const struct frame *fields, const char *key)
{
	return strtoull(request_text(fields, key), NULL, 10);
}

char *path_of(const struct frame *fields, const char *key)
{
	const char *given = request_text(fields, key);
	const char *home = given[0] == '~' ? getenv("HOME") ?: "/" : "";
	auto_free char *whole = allocate(strlen(home) + strlen(given) + 1);
	stpcpy(stpcpy(whole, home), given + (given[0] == '~'));

	char *path = allocate(strlen(whole) + 3), *end = path;
	for (char *part, *rest = whole; (part = strsep(&rest, "/"));)
		if (part[0] && strcmp(part, ".") != 0)
			end = stpcpy(stpcpy(end, "/"), part);
	path[0] = '/';
	return path;
}
