/* A service's command, its environment, its health check, and what it waits for. */
#include <ctype.h>

#include "base/util.h"
#include "dotenv.h"
#include "env.h"
#include "service_keys.h"
#include "variables.h"

/* Takes one word, as a shell would unquote it. NULL if a quote is left open. */
static const char *take_word(const char *at, char **end)
{
	char quote = '\0';
	for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
		if (*at == quote) {
			quote = '\0';
		} else if (!quote && (*at == '"' || *at == '\'')) {
			quote = *at;
		} else if (*at == '\\' && at[1] &&
			   (!quote || (quote == '"' && strchr("\"\\$`\n", at[1])))) {
			if (*++at != '\n')
				*(*end)++ = *at;
		} else {
			*(*end)++ = *at;
		}
	}
	return quote ? NULL : at;
}

static int split_words(const struct key *key, const char *at, json_t *words)
{
	auto_free char *word = allocated(malloc(strlen(at) + 1));
	while (*at) {
		if (isspace((unsigned char)*at) || starts_with(at, "\\\n")) {
			at++;
			continue;
		}
		char *end = word;
		at = take_word(at, &end);
		if (!at)
			return key_fail(key, ": a quote is never closed");
		json_array_append_new(words, allocated(json_stringn(word, (size_t)(end - word))));
	}
	return 0;
}

static int copy_words(const struct key *key, size_t first, json_t *words)
{
	const json_t *list = key_list(key);
	for (size_t i = first; i < json_array_size(list); i++) {
		if (!key_text(key, json_array_get(list, i)))
			return FAILED;
		json_array_append(words, json_array_get(list, i));
	}
	return list ? 0 : FAILED;
}

int read_command(const struct key *key)
{
	json_t *words = field_of(key->run, key->param, json_array);
	const char *text = json_string_value(key->value);
	if ((text ? split_words(key, text, words) : copy_words(key, 0, words)) < 0)
		return FAILED;
	/* [""] is how a Dockerfile says that there is none. */
	if (json_array_size(words) == 1 && json_string_length(json_array_get(words, 0)) == 0)
		json_array_clear(words);
	return 0;
}

int read_health_test(const struct key *key)
{
	bool is_script = json_is_string(key->value);
	const char *kind =
		is_script ? "CMD-SHELL" : json_string_value(json_array_get(key->value, 0));
	if (kind && !strcmp(kind, "NONE"))
		return json_object_set_new(key->run, "no_health_check", json_true());
	if (!kind || (strcmp(kind, "CMD") && strcmp(kind, "CMD-SHELL")) ||
	    json_array_size(key->value) == 1)
		return key_fail(key, " must be a script, [\"CMD\", WORD...], [\"CMD-SHELL\", "
				     "SCRIPT] or [\"NONE\"]");

	auto_json json_t *words = allocated(json_array());
	if (is_script)
		json_array_append(words, key->value);
	else if (copy_words(key, 1, words) < 0)
		return FAILED;
	if (!strcmp(kind, "CMD"))
		return json_object_set(key->run, key->param, words);

	auto_free char *script = allocated(strdup(json_string_value(json_array_get(words, 0))));
	for (size_t i = 1; i < json_array_size(words); i++) {
		auto_free char *start = script;
		script = format_text("%s %s", start, json_string_value(json_array_get(words, i)));
	}
	return json_object_set_new(key->run, key->param,
				   json_pack("[sss]", "/bin/sh", "-c", script));
}

int read_environment(const struct key *key)
{
	json_t *pairs = key_pairs(key), *value;
	const char *name;

	json_object_foreach (pairs, name, value) {
		const char *text = json_is_null(value)
					   ? variable_value(key->project->variables, name)
					   : json_string_value(value);
		if (text && json_object_set_new(field_of(key->result, "environment", json_object),
						name, json_string(text)) < 0)
			return key_fail(key, ": %s is not UTF-8 text: convert it", name);
	}
	return pairs ? 0 : FAILED;
}

static int read_raw_file(const char *path, json_t *into)
{
	auto_env struct list env = { 0 };
	if (env_collect(&(struct list){ &path, 1 }, &(struct list){ 0 }, &env) < 0)
		return FAILED;
	for (size_t i = 0; i < env.count; i++) {
		size_t length = strcspn(env.items[i], "=");
		json_object_setn_new(into, env.items[i], length,
				     json_string(env.items[i] + length + 1));
	}
	return 0;
}

static int read_env_file(const struct key *key, json_t *item)
{
	const char *path = key_text(key, json_object_get(item, "path"));
	int required = key_flag(key, item, "required", true);
	const char *format = json_text(item, "format");
	if (!path || required < 0 ||
	    key_check_fields(key, item, FIELDS("path", "required", "format")) < 0)
		return FAILED;
	if (*format && strcmp(format, "raw"))
		return key_fail(key, ": the format %s is not supported", format);

	json_t *into = field_of(key->result, "env_file", json_object);
	if (!required && access(path, F_OK) < 0)
		return 0;
	return *format ? read_raw_file(path, into)
		       : dotenv_read(path, key->project->variables, into);
}

int read_env_files(const struct key *key)
{
	return key_each(key, read_env_file);
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* In order, so that moving a line does not count as a change. */
void finish_environment(const struct key *service)
{
	json_t *all = field_of(service->result, "env_file", json_object), *value;
	json_object_update(all, json_object_get(service->result, "environment"));

	auto_env struct list env = { 0 };
	const char *name;
	json_object_foreach (all, name, value)
		list_add(&env, format_text("%s=%s", name, json_string_value(value)));
	if (env.count)
		qsort((void *)env.items, env.count, sizeof(*env.items), compare_texts);
	for (size_t i = 0; i < env.count; i++)
		json_array_append_new(field_of(service->run, "env", json_array),
				      json_string(env.items[i]));

	json_object_del(service->result, "env_file");
	json_object_del(service->result, "environment");
}

static int read_dependency(const struct key *key, const char *name, json_t *settings)
{
	const char *condition = json_text(settings, "condition");
	int required = key_flag(key, settings, "required", true);
	if (required < 0 || key_check_fields(key, settings, FIELDS("condition", "required")) < 0)
		return FAILED;
	if (!required && !json_object_get(key->project->enabled, name))
		return 0;
	if (!json_object_get(json_object_get(key->project->model, "services"), name))
		return key_fail(key, ": there is no service %s", name);

	if (!*condition)
		condition = "service_started";
	if ((!json_is_object(settings) && !json_is_null(settings)) ||
	    (strcmp(condition, "service_started") && strcmp(condition, "service_healthy") &&
	     strcmp(condition, "service_completed_successfully")))
		return key_fail(key,
				".%s.condition must be service_started, service_healthy or "
				"service_completed_successfully",
				name);
	return json_object_set_new(json_object_get(key->result, "depends_on"), name,
				   json_string(condition));
}

int read_depends_on(const struct key *key)
{
	json_t *mapping = key_mapping(key), *settings;
	const char *name;
	json_object_foreach (mapping, name, settings)
		if (read_dependency(key, name, settings) < 0)
			return FAILED;
	return mapping ? 0 : FAILED;
}

static int read_link(const struct key *key, json_t *item)
{
	auto_free char *name = allocated(strdup(key_text(key, item) ?: ""));
	char *alias = name;
	strsep(&alias, ":");
	if (alias && strcmp(alias, name))
		warn_unsupported("%s: the alias %s", key->where, alias);
	if (!json_object_get(json_object_get(key->result, "depends_on"), name) &&
	    (!json_is_string(item) || read_dependency(key, name, json_null()) < 0))
		return FAILED;
	return 0;
}

int read_links(const struct key *key)
{
	return key_each(key, read_link);
}
