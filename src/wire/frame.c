#include "wire/frame.h"

#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"

void frame_free(struct frame *frame)
{
	free(frame->payload);
	*frame = (struct frame){ 0 };
}

struct frame frame_request(enum agent_frame_type type)
{
	struct frame request = { .type = type };
	frame_add(&request, "version", "%d", AGENT_PROTOCOL_VERSION);
	return request;
}

void frame_add(struct frame *request, const char *key, const char *format, ...)
{
	va_list args;
	char *text;
	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	auto_free char *value = length < 0 ? NULL : text;

	size_t field = strlen(key) + 1 + (size_t)length + 1;
	char *grown = NULL;
	if (value && request->size + field <= AGENT_MAX_REQUEST)
		grown = realloc(request->payload, request->size + field + 1);
	if (!grown) {
		request->overflowed = true;
		return;
	}
	(void)snprintf(grown + request->size, field, "%s=%s", key, value);
	request->payload = grown;
	request->size += field;
	grown[request->size] = '\0';
}

int frame_send_request(int socket, const struct frame *request, struct error *err)
{
	if (request->overflowed)
		return error_set(err, E2BIG, "the command and its environment exceed %u MiB",
				 AGENT_MAX_REQUEST >> 20);
	return frame_send(socket, request->type, request->payload, request->size, err);
}

const char *frame_next(const struct frame *request, const char *key, const char *previous)
{
	size_t length = strlen(key);
	const char *field = previous ? previous + strlen(previous) + 1 : request->payload;

	for (; field && field < request->payload + request->size; field += strlen(field) + 1)
		if (strncmp(field, key, length) == 0 && field[length] == '=')
			return field + length + 1;
	return NULL;
}

/* EAGAIN is a socket's own timeout. */
static int failed(const char *doing, struct error *err)
{
	if (errno == EAGAIN)
		return error_set(err, ETIMEDOUT, "the other side has stalled");
	return error_errno(err, "%s a message", doing);
}

int frame_send(int socket, uint32_t type, const void *payload, size_t size, struct error *err)
{
	/* One write, so that a small frame crosses vsock as one packet. */
	struct agent_frame_header header = { .type = type, .size = (uint32_t)size };
	auto_free char *bytes = malloc(sizeof(header) + size);
	if (!bytes)
		return error_errno(err, "sending a message");
	memcpy(bytes, &header, sizeof(header));
	if (size > 0)
		memcpy(bytes + sizeof(header), payload, size);

	if (send_with_fds(socket, bytes, sizeof(header) + size, NULL, 0) == 0)
		return 0;
	if (errno == EPIPE || errno == ECONNRESET)
		return error_set(err, ECONNRESET, "the connection was closed");
	return failed("sending", err);
}

static int receive(int socket, void *buffer, size_t size, uint64_t deadline, struct error *err)
{
	for (size_t done = 0; done < size;) {
		if (deadline != NO_DEADLINE && wait_for(socket, POLLIN, deadline) < 0)
			return error_errno(err, "waiting for a message");

		ssize_t received =
			TEMP_FAILURE_RETRY(recv(socket, (char *)buffer + done, size - done, 0));
		if (received == 0 || (received < 0 && errno == ECONNRESET))
			return error_set(err, ECONNRESET, "the connection was closed");
		if (received < 0)
			return failed("receiving", err);
		done += (size_t)received;
	}
	return 0;
}

int frame_receive(int socket, struct frame *frame, size_t max_size, uint64_t deadline,
		  struct error *err)
{
	struct agent_frame_header header;
	if (receive(socket, &header, sizeof(header), deadline, err) < 0)
		return error_result(err);
	if (header.size > max_size)
		return error_set(err, EMSGSIZE, "a message of %u bytes is over the limit of %zu",
				 header.size, max_size);

	auto_free char *payload = malloc((size_t)header.size + 1);
	if (!payload)
		return error_errno(err, "receiving a message");
	if (receive(socket, payload, header.size, deadline, err) < 0)
		return error_result(err);
	payload[header.size] = '\0';

	frame_free(frame);
	*frame = (struct frame){ header.type, header.size, take_ptr(payload), false };
	return 0;
}
