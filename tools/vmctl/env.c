#include "env.h"

#include <string.h>

#include "base/util.h"
#include "output.h"

#define BLANKS " \t"

/* A value may be a secret, so messages quote no more than this, and never past the "=". */
#define QUOTED_NAME 60

static int add_variable(struct list *env, const char *text, const char *where)
{
	size_t length = strcspn(text, "=");
	int quoted = (int)MIN(length, QUOTED_NAME);
	if (length == 0)
		return fail("%s: a variable has no name: write NAME=VALUE", where);
	if (starts_with(text, "export "))
		return fail("%s: \"export\" is for shells: write NAME=VALUE alone", where);
	if (strcspn(text, BLANKS) < length)
		return fail("%s: the name \"%.*s\" has a space in it: write NAME=VALUE", where,
			    quoted, text);

	const char *value = text[length] ? text + length + 1 : getenv(text);
	if (!value)
		return 0;
	auto_free char *variable = format_text("%.*s=%s", (int)length, text, value);
	auto_json json_t *utf8 = json_string(variable);
	if (!utf8)
		return fail("%s: %.*s is not UTF-8 text: convert it", where, quoted, text);
	list_add(env, take_ptr(variable));
	return 0;
}

/* Docker takes a value literally, where a shell or a dotenv library would drop part of it. */
static void warn_if_surprising(const char *line, const char *where)
{
	const char *value = strchr(line, '=');
	if (!value || !*++value)
		return;
	const char *last = value + strlen(value) - 1, *kept = NULL;
	if (last > value && *last == *value && strchr("\"'", *value))
		kept = "the quotes are";
	else if (strstr(value, " #") || strstr(value, "\t#"))
		kept = "the \"#\" and what follows it are";
	else if (strchr(BLANKS, *last))
		kept = "the trailing spaces are";
	if (kept)
		report("warning: %s: %s part of the value", where, kept);
}

static int add_line(struct list *env, const char *line, const char *where)
{
	line += strspn(line, BLANKS);
	if (!*line || *line == '#')
		return 0;
	if (add_variable(env, line, where) < 0)
		return FAILED;
	warn_if_surprising(line, where);
	return 0;
}

static int add_file(struct list *env, const char *path)
{
	auto_free char *text = read_text_file(path);
	if (!text)
		return FAILED;

	char *rest = text;
	for (size_t number = 1; rest; number++) {
		auto_free char *where = format_text("%s, line %zu", path, number);
		if (add_line(env, strsep(&rest, "\n"), where) < 0)
			return FAILED;
	}
	return 0;
}

int env_collect(const struct list *files, const struct list *variables, struct list *env)
{
	for (size_t i = 0; i < files->count; i++)
		if (add_file(env, files->items[i]) < 0)
			return FAILED;
	for (size_t i = 0; i < variables->count; i++)
		if (add_variable(env, variables->items[i], "--env") < 0)
			return FAILED;
	return 0;
}

void env_free(struct list *env)
{
	for (size_t i = 0; i < env->count; i++)
		free((char *)env->items[i]);
	free(env->items);
	*env = (struct list){ 0 };
}
