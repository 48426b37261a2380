/* A service's volumes, which live on its VM's disk, and its bind mounts, which are copied. */
#include "base/util.h"
#include "path.h"
#include "service_keys.h"

/* A later mount takes the place of an earlier one at the same target. */
static void drop_mount(json_t *list, const char *field, const char *target)
{
	for (size_t i = json_array_size(list); i-- > 0;)
		if (!strcmp(json_text(json_array_get(list, i), field), target))
			json_array_remove(list, i);
}

static int add_bind(const struct key *key, const char *source, const char *target)
{
	auto_free char *path = path_resolve(key->project->directory, source);
	if (access(path, F_OK) < 0 && errno == ENOENT) {
		report("warning: %s: %s does not exist, so nothing is copied to %s, and what is "
		       "written there stays in the VM",
		       key->where, path, target);
		return 0;
	}

	/* Outer ones first, so that they do not cover the inner. */
	json_t *copies = field_of(key->run, "copies", json_array);
	size_t at = 0;
	while (at < json_array_size(copies) &&
	       strlen(json_text(json_array_get(copies, at), "guest")) <= strlen(target))
		at++;
	if (json_array_insert_new(copies, at, json_pack("{ss ss}", "host", path, "guest", target)) <
	    0)
		return key_fail(key, ": the path %s is not UTF-8", path);
	return 0;
}

static int add_volume(const struct key *key, const char *name, const char *target, bool read_only)
{
	if (!json_object_get(json_object_get(key->project->model, "volumes"), name))
		return key_fail(key,
				": there is no volume %s; declare it under the top-level "
				"`volumes:`, or write ./%s for a path",
				name, name);
	if (read_only)
		warn_unsupported("%s: read-only %s", key->where, name);
	return json_array_append_new(field_of(key->run, "volumes", json_array),
				     json_pack("{ss ss}", "name", name, "path", target));
}

static int add_mount(const struct key *key, bool is_bind, const char *source, const char *target,
		     bool read_only)
{
	if (target[0] != '/')
		return key_fail(key, ": the target \"%s\" is not an absolute path", target);
	auto_free char *path = allocated(strdup(target));
	for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
		path[--length] = '\0';

	drop_mount(json_object_get(key->run, "copies"), "guest", path);
	drop_mount(json_object_get(key->run, "volumes"), "path", path);
	/* One with no name lasts as long as its VM, as the root disk does. */
	if (!*source)
		return 0;
	return is_bind ? add_bind(key, source, path) : add_volume(key, source, path, read_only);
}

static int read_long_form(const struct key *key, json_t *item)
{
	const char *type = json_text(item, "type");
	int read_only = key_flag(key, item, "read_only", false);
	if (read_only < 0 ||
	    key_check_fields(key, item, FIELDS("type", "source", "target", "read_only")) < 0)
		return FAILED;
	if (!json_object_get(item, "target"))
		return key_fail(key, ": a mount has no target; write SOURCE:TARGET with no space");
	if (*type && strcmp(type, "bind") && strcmp(type, "volume")) {
		warn_unsupported("%s: the type %s", key->where, type);
		return 0;
	}
	return add_mount(key, !strcmp(type, "bind"), json_text(item, "source"),
			 json_text(item, "target"), read_only);
}

static int read_short_form(const struct key *key, const json_t *item)
{
	if (!key_text(key, item))
		return FAILED;
	auto_free char *text = allocated(strdup(json_string_value(item)));
	char *modes = text;
	const char *source = strsep(&modes, ":"), *target = strsep(&modes, ":");
	bool read_only = false;

	/* Of the other modes, z, Z, cached and delegated say nothing about a copy. */
	for (const char *mode; (mode = strsep(&modes, ","));) {
		read_only |= !strcmp(mode, "ro");
		if (strcmp(mode, "ro") && strcmp(mode, "rw") && strcasecmp(mode, "z") &&
		    strcmp(mode, "cached") && strcmp(mode, "delegated"))
			warn_unsupported("%s: the mode %s", key->where, mode);
	}
	return add_mount(key, strchr("./~", source[0]), target ? source : "",
			 target ? target : source, read_only);
}

int read_volumes(const struct key *key)
{
	json_t *list = key_list(key), *item;
	size_t i;
	json_array_foreach (list, i, item)
		if ((json_is_object(item) ? read_long_form(key, item)
					  : read_short_form(key, item)) < 0)
			return FAILED;
	return list ? 0 : FAILED;
}
