#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *err, const char *cause)
{
	size_t used = strlen(err->message);
	(void)snprintf(err->message + used, sizeof(err->message) - used, ": %s", cause);
}

void error_format(struct error *err, int code, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	(void)vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	err->code = code;
}

void error_format_errno(struct error *err, const char *format, ...)
{
	err->code = errno;

	va_list args;
	va_start(args, format);
	(void)vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);

	char buffer[128];
	append_cause(err, strerror_r(err->code, buffer, sizeof(buffer)));
}

void error_prefix(struct error *err, const char *format, ...)
{
	struct error cause = *err;

	va_list args;
	va_start(args, format);
	(void)vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);

	append_cause(err, cause.message);
}
