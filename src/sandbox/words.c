#include "sandbox/words.h"

#include "sandbox/bytes.h"

#define BLANKS " \t"
#define MAX_NESTING 16

struct reader {
	const char *at;
	const json_t *variables;
	size_t *budget;
	unsigned depth;
	struct error *err;
};

static int read_until(struct reader *reader, const char *ends, struct bytes *word);

static int add(struct reader *reader, struct bytes *word, const char *text, size_t size)
{
	if (size > *reader->budget)
		return error_set(reader->err, EINVAL, "its variables expand to too much text");
	*reader->budget -= size;
	bytes_add(word, text, size);
	return 0;
}

/* What follows the name in ${NAME}, ${NAME:-WORD} and ${NAME:+WORD}. The colon is optional. */
static int read_modifier(struct reader *reader, const char **value, struct bytes *other)
{
	bool has_colon = *reader->at == ':';
	bool is_set = *value && (**value || !has_colon);
	char sign = reader->at[has_colon];

	if (sign == '-' || sign == '+') {
		reader->at += has_colon + 1;
		if (++reader->depth > MAX_NESTING)
			return error_set(reader->err, EINVAL,
					 "its variables are nested too deeply");
		if (read_until(reader, "}", other) < 0)
			return error_result(reader->err);
		reader->depth--;
		if (is_set == (sign == '+'))
			*value = bytes_text(other);
	}
	if (*reader->at != '}')
		return error_set(reader->err, EINVAL,
				 "write ${NAME}, ${NAME:-WORD} or ${NAME:+WORD}");
	reader->at++;
	return 0;
}

static int read_variable(struct reader *reader, struct bytes *word)
{
	bool has_braces = *reader->at == '{';
	const char *name = reader->at += has_braces;
	while (isalnum((unsigned char)*reader->at) || *reader->at == '_')
		reader->at++;
	if (reader->at == name && !has_braces)
		return add(reader, word, "$", 1);

	auto_bytes struct bytes other = { 0 };
	const char *value = json_string_value(
		json_object_getn(reader->variables, name, (size_t)(reader->at - name)));
	if (has_braces && read_modifier(reader, &value, &other) < 0)
		return error_result(reader->err);
	return value ? add(reader, word, value, strlen(value)) : 0;
}

static int read_until(struct reader *reader, const char *ends, struct bytes *word)
{
	char quote = '\0';

	while (*reader->at && (quote || !strchr(ends, *reader->at))) {
		const char *c = reader->at++;
		int result = 0;

		if (quote ? *c == quote : *c == '"' || *c == '\'')
			quote = quote ? '\0' : *c;
		else if (*c == '$' && quote != '\'')
			result = read_variable(reader, word);
		else if (*c == '\\' && c[1] && (!quote || (quote == '"' && strchr("\"$\\", c[1]))))
			result = add(reader, word, reader->at++, 1);
		else
			result = add(reader, word, c, 1);
		if (result < 0)
			return result;
	}
	return quote ? error_set(reader->err, EINVAL, "a %c is never closed", quote) : 0;
}

static json_t *read_word(struct reader *reader, const char *ends)
{
	auto_bytes struct bytes word = { 0 };
	return read_until(reader, ends, &word) < 0 ? NULL : json_string(bytes_text(&word));
}

json_t *words_expand(const char *text, const json_t *variables, size_t *budget, struct error *err)
{
	return read_word(&(struct reader){ text, variables, budget, .err = err }, "");
}

json_t *words_split(const char *text, const json_t *variables, size_t *budget, struct error *err)
{
	struct reader reader = { text, variables, budget, .err = err };
	auto_json json_t *words = json_array();

	while (*(reader.at += strspn(reader.at, BLANKS)))
		if (json_array_append_new(words, read_word(&reader, BLANKS)) < 0)
			return NULL;
	return take_ptr(words);
}
