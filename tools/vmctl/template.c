#include "template.h"

#include <ctype.h>

#include "base/util.h"
#include "output.h"
#include "table.h"

static const char *const docker_paths[][2] = {
	{ "Names", "name" },
	{ "Status", "state" },
	{ "CreatedAt", "created" },
	{ "State.Status", "state" },
	{ "State.ExitCode", "exit_code" },
	{ "State.Pid", "pid" },
	{ "State.Health.Status", "health" },
	{ "Config.Image", "image" },
	{ "Config.Cmd", "command" },
	{ "Config.Labels", "labels" },
	{ "NetworkSettings.IPAddress", "ip" },
};

/* ExitCode is exit_code. */
static bool is_spelled(const char *key, const char *name)
{
	for (; *key; key++)
		if ((*key != '_' || *name == '_') && tolower((unsigned char)*name++) != *key)
			return false;
	return !*name;
}

static json_t *step(json_t *value, const char *name)
{
	const char *key;
	json_t *field;
	char *end;
	size_t index = strtoul(name, &end, 10);

	if (json_is_array(value) || json_object_get(value, name))
		return json_is_array(value) && !*end ? json_array_get(value, index)
						     : json_object_get(value, name);
	json_object_foreach (value, key, field)
		if (is_spelled(key, name))
			return field;
	return NULL;
}

/* `path` follows the first dot. */
static json_t *find(json_t *vm, const char *path)
{
	auto_free char *ours = allocated(strdup(path));

	if (!strcmp(path, "State.Running") || !strcmp(path, "State.Paused"))
		return json_boolean(!strcasecmp(json_text(vm, "state"), strchr(path, '.') + 1));
	for (size_t i = 0; i < ARRAY_SIZE(docker_paths); i++) {
		size_t length = strlen(docker_paths[i][0]);
		if (starts_with(path, docker_paths[i][0]) &&
		    (!path[length] || path[length] == '.')) {
			free(ours);
			ours = format_text("%s%s", docker_paths[i][1], path + length);
		}
	}

	/* A label's key may have dots in it, and a VM may lack one. */
	if (!strncasecmp(ours, "labels.", strlen("labels.")))
		return json_object_get(json_object_get(vm, "labels"), strchr(ours, '.') + 1)
			       ?: json_null();
	char *rest = *ours ? ours : NULL;
	for (const char *name; vm && !json_is_null(vm) && (name = strsep(&rest, "."));)
		vm = step(vm, name);
	return vm;
}

/* `action` is what is between the braces. With no `vm`, it prints a heading. */
static int fill(FILE *line, const char *action, json_t *vm)
{
	action += strspn(action, " ");
	bool as_json = starts_with(action, "json ");
	action += as_json ? strlen("json") + strspn(action + strlen("json"), " ") : 0;
	size_t length = strcspn(action, " ");
	if (action[0] != '.' || action[length + strspn(action + length, " ")])
		return fail("the format has {{%s}}, and only {{.FIELD}} and {{json .FIELD}} work; "
			    "--json prints it all",
			    action);

	auto_free char *path = allocated(strndup(action + 1, length - 1));
	for (const char *c = path; !vm && *c; c++)
		fputc(toupper((unsigned char)*c), line);
	const json_t *value = vm ? find(vm, path) : json_null();
	if (!value)
		return fail("a VM has no field .%s: `vmctl inspect` shows those that it has", path);

	auto_free char *json = allocated(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT));
	auto_free char *text = printable(as_json ? json : json_string_value(value) ?: json, NULL);
	if (vm && (as_json || !json_is_null(value)))
		fputs(text, line);
	return 0;
}

static int expand(FILE *line, const char *at, json_t *vm)
{
	while (*at) {
		const char *end = starts_with(at, "{{") ? strstr(at, "}}") : at;
		if (!end)
			return fail("the format has a {{ that is never closed");
		if (end > at) {
			auto_free char *action = allocated(strndup(at + 2, (size_t)(end - at - 2)));
			if (fill(line, action, vm) < 0)
				return FAILED;
			at = end + 2;
		} else if (starts_with(at, "\\t") || starts_with(at, "\\n")) {
			fputc(at[1] == 't' ? '\t' : '\n', line);
			at += 2;
		} else {
			fputc(*at++, line);
		}
	}
	return 0;
}

/* Adds the line's cells, which have tabs between them, to `cells`. */
static int add_line(json_t *cells, const char *template, json_t *vm, bool is_table)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *line = allocated(open_memstream(&text, &size));
	int status = expand(line, template, vm);

	char *rest = allocated(fclose(line) == 0 ? text : NULL);
	for (const char *cell; (cell = strsep(&rest, is_table ? "\t" : ""));)
		json_array_append_new(cells, allocated(json_string_nocheck(cell)));
	return status;
}

int template_print(const char *template, const json_t *vms)
{
	auto_json json_t *cells = allocated(json_array());
	bool is_table = starts_with(template, "table ");

	template = is_table		      ? template + strlen("table ")
		   : strcmp(template, "json") ? template
					      : "{{json .}}";
	if (is_table && add_line(cells, template, NULL, true) < 0)
		return FAILED;
	size_t columns = json_array_size(cells), i;
	json_t *each;
	json_array_foreach (vms, i, each)
		if (add_line(cells, template, each, is_table) < 0)
			return FAILED;

	struct table table = { .columns = columns };
	json_array_foreach (cells, i, each)
		if (is_table)
			table_add(&table, json_string_value(each));
		else
			puts(json_string_value(each));
	if (is_table)
		table_finish(&table);
	return 0;
}
