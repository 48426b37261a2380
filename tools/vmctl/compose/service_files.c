/* A service's secrets and configs. */
#include "base/units.h"
#include "base/util.h"
#include "service_keys.h"
#include "variables.h"

/* Byte for byte. NULL if it cannot be read, is over the limit or is not UTF-8. */
static json_t *read_whole(const char *path)
{
	auto_free char *text = allocated(malloc(MIB + 1));
	FILE *file = fopen(path, "re");
	if (!file)
		return NULL;
	size_t size = fread(text, 1, MIB + 1, file);
	bool is_whole = feof(file);
	fclose(file);
	return is_whole ? json_stringn(text, size) : NULL;
}

static json_t *find_text(const struct key *key, const char *name, const json_t *declared)
{
	const char *file = json_text(declared, "file"),
		   *variable = json_text(declared, "environment");
	json_t *text = *file	   ? read_whole(file)
		       : *variable ? json_string(variable_value(key->project->variables, variable))
				   : json_incref(json_object_get(declared, "content"));
	if (json_is_string(text))
		return text;

	json_decref(text);
	if (*file)
		report("%s: to be given a mode or an owner, %s must be readable UTF-8 of up to 1 "
		       "MiB",
		       key->where, file);
	else if (*variable)
		report("%s: %s needs the variable %s, as UTF-8 text", key->where, name, variable);
	else
		report("%s.%s needs a file, or a variable's name as `environment`", key->param,
		       name);
	return NULL;
}

static int add_id(const struct key *key, json_t *mount, const json_t *item, const char *field)
{
	const char *text = json_text(item, field);
	uint64_t id;
	if (!*text || !strcmp(text, "0"))
		return 0;
	if (parse_count(text, &id))
		return key_fail(key, ": the %s \"%s\" is not a number", field, text);
	return json_object_set_new(mount, field, json_integer((json_int_t)id));
}

/* A file is shared, and so stays live, unless it is to have another mode or owner. */
static json_t *describe(const struct key *key, const json_t *item, const json_t *declared)
{
	const char *file = json_text(declared, "file"), *mode_text = json_text(item, "mode");
	if (*file && access(file, F_OK) < 0) {
		report("%s: %s: %s", key->where, file, strerror(errno));
		return NULL;
	}
	if (*file && !*mode_text && !*json_text(item, "uid") && !*json_text(item, "gid"))
		return json_pack("{ss ss sb}", "type", "bind", "source", file, "read_only", true);

	int mode = *mode_text ? key_mode(key, mode_text) : 0444;
	json_t *text = mode < 0 ? NULL : find_text(key, json_text(item, "source"), declared);
	auto_json json_t *mount =
		text ? json_pack("{ss so si}", "type", "text", "text", text, "mode", mode & 0777)
		     : NULL;
	if (!mount || add_id(key, mount, item, "uid") < 0 || add_id(key, mount, item, "gid") < 0)
		return NULL;
	return take_ptr(mount);
}

static int read_one(const struct key *key, json_t *item)
{
	const char *name = json_text(item, "source"), *target = json_text(item, "target");
	const json_t *declared =
		json_object_get(json_object_get(key->project->model, key->param), name);
	if (key_check_fields(key, item, FIELDS("source", "target", "uid", "gid", "mode")) < 0)
		return FAILED;
	if (!declared)
		return key_fail(key, ": there is no \"%s\"; declare it under the top-level `%s:`",
				name, key->param);

	const char *directory = target[0] == '/'		? ""
				: strcmp(key->param, "secrets") ? "/"
								: "/run/secrets/";
	auto_free char *path = format_text("%s%s", directory, *target ? target : name);
	json_t *mount = describe(key, item, declared);
	return mount ? add_mount(key, path, mount) : FAILED;
}

int read_files(const struct key *key)
{
	return key_each(key, read_one);
}
