#include "base/json.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file_replace.h"
#include "base/util.h"

#define MAX_JSON_FILE (16 * MIB)

bool json_is_texts(const json_t *array)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (!json_is_string(json_array_get(array, i)))
			return false;
	return !array || json_is_array(array);
}

json_t *json_printable(const char *text)
{
	auto_free char *copy = malloc(strlen(text) + 1);
	if (!copy)
		return NULL;

	char *end = copy;
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		bool control = (*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7f;
		if (*c != '\r')
			*end++ = (char)(control ? '?' : *c);
	}
	*end = '\0';

	json_t *string = json_string(copy);
	if (string)
		return string;
	for (char *c = copy; *c; c++)
		if (*c & 0x80)
			*c = '?';
	return json_string(copy);
}

json_t *json_timestamp(uint64_t ns)
{
	time_t seconds = (time_t)(ns / NS_PER_S);
	struct tm parts;
	char text[32] = "";
	if (gmtime_r(&seconds, &parts))
		(void)strftime(text, sizeof(text), "%FT%TZ", &parts);
	return json_string(text);
}

static json_t *refuse_file(const char *name, const char *cause, struct error *err)
{
	error_format(err, EBADMSG, "its %s %s", name, cause);
	return NULL;
}

json_t *json_read_file(int dir, const char *name, struct error *err)
{
	struct stat status;
	auto_fd int fd = openat(dir, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 && errno == ENOENT)
		return refuse_file(name, "is missing", err);

	auto_file FILE *file = fd >= 0 && fstat(fd, &status) == 0 ? fdopen(fd, "r") : NULL;
	if (!file) {
		error_format_errno(err, "reading its %s", name);
		return NULL;
	}
	take_fd(&fd);
	if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MAX_JSON_FILE)
		return refuse_file(name, "is not a regular file of at most 16 MiB", err);

	json_error_t problem;
	json_t *json = json_loadf(file, 0, &problem);
	if (!json)
		error_format(err, EBADMSG, "its %s is not valid JSON: line %d: %s", name,
			     problem.line, problem.text);
	return json;
}

int json_write_file(int dir, const char *name, const json_t *json, bool durable, struct error *err)
{
	auto_free char *text = json_dumps(json, JSON_INDENT(2));
	if (!text)
		return error_set(err, ENOMEM, "writing %s: out of memory", name);
	return file_replace(dir, name, text, durable, err);
}
