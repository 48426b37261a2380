#include "base/text_file.h"

#include "base/util.h"

#define UTF8_BOM "\xef\xbb\xbf"

int text_tidy(char *text, size_t size, const char *path, struct error *err)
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
			return error_set(
				err, EINVAL,
				"%s, line %zu: there is a NUL byte: save the file as UTF-8 text",
				path, number);
		if (returns && *at != '\n')
			return error_set(
				err, EINVAL,
				"%s, line %zu: there is a stray carriage return: end lines "
				"with LF or CRLF",
				path, number);
		number += *at == '\n';
		*end++ = *at;
	}
	*end = '\0';
	return 0;
}

static int read_into(char *text, const char *path, struct error *err)
{
	auto_file FILE *file = fopen(path, "re");
	size_t size = file ? fread(text, 1, TEXT_FILE_MAX_SIZE + 1, file) : 0;
	if (!file || ferror(file))
		return error_errno(err, "%s", path);
	if (size > TEXT_FILE_MAX_SIZE)
		return error_set(err, EINVAL, "%s is over the limit of %u MiB", path,
				 TEXT_FILE_MAX_SIZE >> 20);
	text[size] = '\0';
	if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
		return error_set(err, EINVAL, "%s is UTF-16: save it as UTF-8", path);
	return text_tidy(text, size, path, err);
}

char *text_file_read(const char *path, struct error *err)
{
	auto_free char *text = malloc(TEXT_FILE_MAX_SIZE + 1);
	int result = text ? read_into(text, path, err) : error_errno(err, "%s", path);
	return result < 0 ? NULL : take_ptr(text);
}
