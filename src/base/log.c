#include "base/log.h"

#include <stdarg.h>

#include "base/util.h"

void daemon_log_fields(const char *level, json_t *fields)
{
	auto_json json_t *line = json_pack(
		"{so ss}", "time", json_timestamp(clock_ns(CLOCK_REALTIME)), "level", level);
	json_object_update_new(line, fields);
	auto_free char *text = json_dumps(line, JSON_COMPACT | JSON_REAL_PRECISION(12));
	if (text)
		(void)fprintf(stderr, "%s\n", text);
}

void daemon_log_about(const char *id, const char *name, const char *format, ...)
{
	char text[1024];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	daemon_log_fields("error", json_pack("{so ss* ss*}", "message", json_printable(text), "vm",
					     id, "name", name));
}
