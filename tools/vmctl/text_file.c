#include "text_file.h"

#include "base/util.h"
#include "output.h"

#define UTF8_BOM "\xef\xbb\xbf"

static int tidy(char *text, size_t size, const char *path)
{
	char *end = text;
	size_t number = 1;

	for (const char *at = text; at < text + size; at++) {
		/* On any line, because files get concatenated. */
		if ((end == text || end[-1] == '\n') && starts_with(at, UTF8_BOM))
			at += strlen(UTF8_BOM);
		size_t returns = strspn(at, "\r");
		at += returns;
		if (at == text + size)
			break;
		if (!*at)
			return fail(
				"%s, line %zu: there is a NUL byte: save the file as UTF-8 text",
				path, number);
		if (returns && *at != '\n')
			return fail("%s, line %zu: there is a stray carriage return: end lines "
				    "with LF or CRLF",
				    path, number);
		number += *at == '\n';
		*end++ = *at;
	}
	*end = '\0';
	return 0;
}

static int read_into(char *text, const char *path)
{
	auto_file FILE *file = fopen(path, "re");
	size_t size = file ? fread(text, 1, TEXT_FILE_MAX_SIZE + 1, file) : 0;
	if (!file || ferror(file))
		return fail("%s: %s", path, strerror(errno));
	if (size > TEXT_FILE_MAX_SIZE)
		return fail("%s is over the limit of %u MiB", path, TEXT_FILE_MAX_SIZE >> 20);
	text[size] = '\0';
	if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
		return fail("%s is UTF-16: save it as UTF-8", path);
	return tidy(text, size, path);
}

char *text_file_read(const char *path)
{
	auto_free char *text = allocated(malloc(TEXT_FILE_MAX_SIZE + 1));
	return read_into(text, path) < 0 ? NULL : take_ptr(text);
}
