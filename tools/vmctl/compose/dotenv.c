#include "dotenv.h"

#include "base/util.h"
#include "output.h"
#include "variables.h"

#define BLANKS " \t"
#define MAX_TOTAL (16 * MIB)

/* A value may be a secret, so no message quotes one. */
struct reader {
	const char *at;
	size_t line;
	size_t total;
	const json_t *outer;
	json_t *visible; /* To the values. */
	json_t *into;
};

static void skip_blanks(struct reader *reader)
{
	reader->at += strspn(reader->at, BLANKS);
}

static bool is_at_end(const struct reader *reader)
{
	return !*reader->at || *reader->at == '\n' || *reader->at == '#';
}

static char *take_bare(struct reader *reader)
{
	const char *start = reader->at, *end = start;
	while (*end && *end != '\n' && !(*end == '#' && strchr(BLANKS, end[-1])))
		end++;
	reader->at = end;
	while (end > start && strchr(BLANKS, end[-1]))
		end--;
	return allocated(strndup(start, (size_t)(end - start)));
}

/* What a backslash and `c` stand for, or NULL if for themselves. Variables are filled in later. */
static const char *unescape(char c, char quote)
{
	static const char *const meanings[] = { "n\n", "r\r", "t\t", "\\\\", "\"\"", "$$$" };
	if (quote == '\'')
		return c == quote ? "'" : NULL;
	for (size_t i = 0; i < ARRAY_SIZE(meanings); i++)
		if (meanings[i][0] == c)
			return meanings[i] + 1;
	return NULL;
}

/* NULL if the quote is never closed. */
static char *take_quoted(struct reader *reader)
{
	char quote = *reader->at++, *text;
	size_t size;
	FILE *out = allocated(open_memstream(&text, &size));

	for (; *reader->at && *reader->at != quote; reader->at++) {
		const char *meaning = *reader->at == '\\' ? unescape(reader->at[1], quote) : NULL;
		reader->line += *reader->at == '\n';
		if (meaning)
			fputs(meaning, out);
		else
			fputc(*reader->at, out);
		reader->at += meaning != NULL;
	}
	fclose(out);
	if (*reader->at++)
		return text;
	free(text);
	return NULL;
}

static int set(struct reader *reader, const char *name, const char *value, const char *where)
{
	reader->total += strlen(value);
	if (reader->total > MAX_TOTAL)
		return fail("%s: the values are over the limit of 16 MiB", where);
	if (json_object_set_new(reader->into, name, json_string(value)) < 0)
		return fail("%s is not UTF-8 text: convert it", where);
	if (!json_object_get(reader->outer, name))
		json_object_set_new(reader->visible, name, json_string(value));
	return 0;
}

static int read_value(struct reader *reader, const char *name, const char *where)
{
	skip_blanks(reader);
	char first = *reader->at;
	auto_free char *written =
		first == '"' || first == '\'' ? take_quoted(reader) : take_bare(reader);
	if (!written)
		return fail("%s: the quote %c is never closed", where, first);
	skip_blanks(reader);
	if (!is_at_end(reader))
		return fail("%s: text follows the closing quote", where);
	if (first == '\'')
		return set(reader, name, written, where);

	auto_free char *value = variables_expand(reader->visible, written, where);
	return value ? set(reader, name, value, where) : FAILED;
}

static int read_variable(struct reader *reader, const char *path)
{
	auto_free char *where = format_text("%s, line %zu", path, reader->line);
	if (starts_with(reader->at, "export ") || starts_with(reader->at, "export\t"))
		reader->at += strlen("export");
	skip_blanks(reader);

	auto_free char *name = allocated(strndup(reader->at, strcspn(reader->at, "=:\n" BLANKS)));
	reader->at += strlen(name);
	skip_blanks(reader);
	if (*name && is_at_end(reader)) {
		const char *value = variable_value(reader->outer, name);
		return value ? set(reader, name, value, where) : 0;
	}
	if (!*name || (*reader->at != '=' && *reader->at != ':'))
		return fail("%s: write NAME=VALUE, with no space in the name", where);
	reader->at++;
	return read_value(reader, name, where);
}

int dotenv_read(const char *path, const json_t *outer, json_t *into)
{
	auto_free char *text = read_text_file(path);
	auto_json json_t *visible = allocated(json_copy(into));
	struct reader reader = { text, 1, 0, outer, visible, into };
	if (!text)
		return FAILED;
	json_object_update(visible, (json_t *)outer);

	for (; *reader.at; reader.line++) {
		skip_blanks(&reader);
		if (!is_at_end(&reader) && read_variable(&reader, path) < 0)
			return FAILED;
		reader.at += strcspn(reader.at, "\n");
		reader.at += *reader.at == '\n';
	}
	return 0;
}
