/* The words of a Dockerfile's instruction: its quotes, escapes and variables. */
#include "sandbox/dockerfile/plan.h"

#define MAX_NESTING 16

static int read_until(struct plan *plan, const char *ends, struct bytes *word);

static int add(struct plan *plan, struct bytes *word, const char *text, size_t size)
{
	if (size > plan->budget)
		return refuse(plan, "its variables expand to too much text");
	plan->budget -= size;
	bytes_add(word, text, size);
	return 0;
}

/* What follows the name in ${NAME}, ${NAME:-WORD} and ${NAME:+WORD}. The colon is optional. */
static int read_modifier(struct plan *plan, const char **value, struct bytes *other)
{
	bool has_colon = *plan->at == ':';
	bool is_set = *value && (**value || !has_colon);
	char sign = plan->at[has_colon];

	if (sign == '-' || sign == '+') {
		plan->at += has_colon + 1;
		if (++plan->depth > MAX_NESTING)
			return refuse(plan, "its variables are nested too deeply");
		if (read_until(plan, "}", other) < 0)
			return error_result(plan->err);
		plan->depth--;
		if (is_set == (sign == '+'))
			*value = bytes_text(other);
	}
	if (*plan->at != '}')
		return refuse(plan, "write ${NAME}, ${NAME:-WORD} or ${NAME:+WORD}");
	plan->at++;
	return 0;
}

static int read_variable(struct plan *plan, struct bytes *word)
{
	bool has_braces = *plan->at == '{';
	const char *name = plan->at += has_braces;
	while (isalnum((unsigned char)*plan->at) || *plan->at == '_')
		plan->at++;
	if (plan->at == name && !has_braces)
		return add(plan, word, "$", 1);

	auto_bytes struct bytes other = { 0 };
	const json_t *variables = plan->from ? plan->variables : plan->globals;
	const char *value =
		json_string_value(json_object_getn(variables, name, (size_t)(plan->at - name)));
	if (has_braces && read_modifier(plan, &value, &other) < 0)
		return error_result(plan->err);
	return value ? add(plan, word, value, strlen(value)) : 0;
}

static int read_until(struct plan *plan, const char *ends, struct bytes *word)
{
	char quote = '\0';

	while (*plan->at && (quote || !strchr(ends, *plan->at))) {
		const char *c = plan->at++;
		int result = 0;

		if (quote ? *c == quote : *c == '"' || *c == '\'')
			quote = quote ? '\0' : *c;
		else if (*c == '$' && quote != '\'')
			result = read_variable(plan, word);
		else if (*c == '\\' && c[1] && (!quote || (quote == '"' && strchr("\"$\\", c[1]))))
			result = add(plan, word, plan->at++, 1);
		else
			result = add(plan, word, c, 1);
		if (result < 0)
			return result;
	}
	return quote ? refuse(plan, "a %c is never closed", quote) : 0;
}

static json_t *read_word(struct plan *plan, const char *ends)
{
	auto_bytes struct bytes word = { 0 };
	return read_until(plan, ends, &word) < 0 ? NULL : json_string(bytes_text(&word));
}

json_t *words_expand(struct plan *plan, const char *text)
{
	plan->at = text;
	return read_word(plan, "");
}

json_t *words_split(struct plan *plan, const char *text)
{
	auto_json json_t *words = json_array();

	for (plan->at = text; *(plan->at += strspn(plan->at, BLANKS));)
		if (json_array_append_new(words, read_word(plan, BLANKS)) < 0)
			return NULL;
	return take_ptr(words);
}
