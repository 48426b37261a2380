#include "variables.h"

#include <ctype.h>

#include "base/util.h"
#include "output.h"

#define MAX_NESTING 32

struct expansion {
	const json_t *variables;
	const char *where;
	const char *at;
	int depth;
};

static json_t *reported;

void variables_warn_of_unset(void)
{
	if (!reported)
		reported = allocated(json_object());
}

const char *variable_value(const json_t *variables, const char *name)
{
	const char *value = getenv(name);
	return value ? value : json_string_value(json_object_get(variables, name));
}

static char *take_name(struct expansion *e)
{
	const char *start = e->at;
	while (!isdigit((unsigned char)*start) && (isalnum((unsigned char)*e->at) || *e->at == '_'))
		e->at++;
	return allocated(strndup(start, (size_t)(e->at - start)));
}

/* `out` is NULL, here and below, for a branch that is not taken. */
static int put(const struct expansion *e, const char *text, size_t size, FILE *out)
{
	if (out && (size_t)ftell(out) + size > VARIABLE_MAX_TEXT)
		return fail("%s: a value is over the limit of 1 MiB", e->where);
	if (out)
		fwrite(text, 1, size, out);
	return 0;
}

static int put_value(const struct expansion *e, const char *name, FILE *out)
{
	const char *value = variable_value(e->variables, name);
	if (out && !value && reported && !json_object_get(reported, name)) {
		report("warning: %s: %s is not set, and reads as empty", e->where, name);
		json_object_set_new(reported, name, json_true());
	}
	return value ? put(e, value, strlen(value), out) : 0;
}

static int expand(struct expansion *e, FILE *out);

static char *expand_to_text(struct expansion *e)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *out = allocated(open_memstream(&text, &size));
	int status = expand(e, out);
	fclose(out);
	return status < 0 ? NULL : take_ptr(text);
}

static int refuse_missing(struct expansion *e, const char *name)
{
	auto_free char *message = expand_to_text(e);
	if (!message)
		return FAILED;
	return fail("%s: %s needs a value%s%s", e->where, name, *message ? ": " : "", message);
}

/* From after the name to before the closing brace. */
static int expand_choice(struct expansion *e, const char *name, FILE *out)
{
	const char *value = variable_value(e->variables, name);
	bool colon = *e->at == ':', is_set = value && (*value || !colon);
	char sign = e->at[colon];
	if (!sign || !strchr("-+?", sign))
		return fail(
			"%s: ${%s is followed by none of } :- - :+ + :? ?; write $$ for a plain $",
			e->where, name);
	e->at += colon + 1;

	if (sign == '+')
		return expand(e, is_set ? out : NULL);
	if (is_set)
		return put_value(e, name, out) < 0 ? FAILED : expand(e, NULL);
	return sign == '?' && out ? refuse_missing(e, name) : expand(e, out);
}

static int expand_braces(struct expansion *e, FILE *out)
{
	auto_free char *name = take_name(e);
	if (!*name)
		return fail("%s: no variable's name follows ${; write $$ for a plain $", e->where);
	if (++e->depth > MAX_NESTING)
		return fail("%s: variables are nested over %d deep", e->where, MAX_NESTING);
	if ((*e->at == '}' ? put_value(e, name, out) : expand_choice(e, name, out)) < 0)
		return FAILED;
	if (*e->at != '}')
		return fail("%s: ${%s has no closing brace", e->where, name);
	e->at++;
	e->depth--;
	return 0;
}

/* From after the dollar sign. */
static int expand_dollar(struct expansion *e, FILE *out)
{
	if (*e->at == '{') {
		e->at++;
		return expand_braces(e, out);
	}
	auto_free char *name = take_name(e);
	if (*name)
		return put_value(e, name, out);
	e->at += *e->at == '$';
	return put(e, "$", 1, out);
}

/* To the end of the text, or of the variable that it is in. A default may hold braces, in pairs. */
static int expand(struct expansion *e, FILE *out)
{
	for (int open = 0; *e->at && (*e->at != '}' || open > 0 || e->depth == 0);) {
		const char *c = e->at++;
		open += (*c == '{') - (*c == '}');
		if ((*c == '$' ? expand_dollar(e, out) : put(e, c, 1, out)) < 0)
			return FAILED;
	}
	return 0;
}

char *variables_expand(const json_t *variables, const char *text, const char *where)
{
	return expand_to_text(&(struct expansion){ variables, where, text });
}
