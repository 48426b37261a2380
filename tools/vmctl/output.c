#include "output.h"

#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "base/text_file.h"
#include "base/util.h"

void *allocated(void *pointer)
{
	if (pointer)
		return pointer;
	fputs("vmctl: out of memory\n", stderr);
	exit(EXIT_OWN_FAILURE);
}

__attribute__((format(printf, 1, 0))) static char *format_args(const char *format, va_list args)
{
	char *text;
	return allocated(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *format_text(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	char *text = format_args(format, args);
	va_end(args);
	return text;
}

/* The C library counts these as printable, but they reorder the text around them. */
static bool is_bidi_control(wchar_t c)
{
	return (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

char *printable(const char *text, size_t *width)
{
	/* Here and not in main(), so that a command that prints only ids never loads it. */
	(void)setlocale(LC_CTYPE, "C.UTF-8");

	size_t left = strlen(text), columns = 0;
	char *safe = allocated(malloc(left * strlen("\\xff") + 1)), *end = safe;
	while (left) {
		wchar_t c;
		size_t size = mbrtowc(&c, text, left, &(mbstate_t){ 0 });
		int cells = size > left || is_bidi_control(c) ? -1 : wcwidth(c);
		if (cells >= 0) {
			end = mempcpy(end, text, size);
		} else {
			size = 1;
			cells = *text == '\n' ? sprintf(end, "\\n")
					      : sprintf(end, "\\x%02x", (unsigned char)*text);
			end += cells;
		}
		columns += (size_t)cells;
		text += size;
		left -= size;
	}
	*end = '\0';
	if (width)
		*width = columns;
	return safe;
}

void report(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	auto_free char *text = format_args(format, args);
	va_end(args);

	auto_free char *safe = printable(text, NULL);
	fflush(stdout);
	fprintf(stderr, "vmctl: %s\n", safe);
}

void report_quote(const char *text)
{
	auto_free char *copy = allocated(strdup(text ? text : ""));
	char *rest;
	for (char *line = strtok_r(copy, "\r\n", &rest); line;
	     line = strtok_r(NULL, "\r\n", &rest)) {
		auto_free char *safe = printable(line, NULL);
		fprintf(stderr, "    %s\n", safe);
	}
}

void print_json(const json_t *json)
{
	json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
	putchar('\n');
}

char *read_text_file(const char *path)
{
	struct error err;
	char *text = text_file_read(path, &err);
	if (!text)
		report("%s", err.message);
	return text;
}

char *join_texts(const json_t *texts, const char *separator)
{
	char *joined = NULL;
	size_t size;
	FILE *stream = allocated(open_memstream(&joined, &size));

	for (size_t i = 0; i < json_array_size(texts); i++)
		fprintf(stream, "%s%s", i ? separator : "",
			json_string_value(json_array_get(texts, i)) ?: "");
	return allocated(fclose(stream) == 0 ? joined : NULL);
}
