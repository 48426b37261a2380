/* A service's volumes, bind mounts and tmpfs. */
#include "base/mount_mode.h"
#include "base/units.h"
#include "base/util.h"
#include "service_keys.h"

#define MAX_MOUNTS 256

/* They are kept in order of their paths, so that moving a line does not count as a change. */
int add_mount(const struct key *key, const char *target, json_t *mount)
{
	auto_json json_t *taken = allocated(mount);
	json_t *mounts = field_of(key->run, "mounts", json_array);
	size_t length = strlen(target), at = 0;

	if (target[0] != '/')
		return key_fail(key, ": the target \"%s\" is not an absolute path", target);
	if (json_array_size(mounts) == MAX_MOUNTS)
		return key_fail(key, ": there are over %d mounts", MAX_MOUNTS);
	while (length > 1 && target[length - 1] == '/')
		length--;
	json_object_set_new(mount, "path", json_stringn(target, length));

	int order = -1;
	while (at < json_array_size(mounts) &&
	       (order = strcmp(json_text(json_array_get(mounts, at), "path"),
			       json_text(mount, "path"))) < 0)
		at++;
	return order == 0 ? json_array_set(mounts, at, mount)
			  : json_array_insert(mounts, at, mount);
}

/* Of all the services, whatever the profiles, so that a volume stays what it is. */
static bool is_shared(const struct key *key, const char *volume)
{
	const char *name;
	json_t *service;
	json_object_foreach (json_object_get(key->project->model, "services"), name, service) {
		const json_t *mounts = json_object_get(service, "volumes");
		for (size_t i = 0; strcmp(name, key->service) && i < json_array_size(mounts); i++)
			if (!strcmp(json_text(json_array_get(mounts, i), "source"), volume))
				return true;
	}
	return false;
}

static json_t *describe_volume(const struct key *key, const char *name)
{
	const json_t *declared =
		json_object_get(json_object_get(key->project->model, "volumes"), name);
	const json_t *options = json_object_get(declared, "driver_opts"),
		     *external = json_object_get(declared, "external");
	if (!declared) {
		report("%s: there is no volume %s; declare it under the top-level `volumes:`, or "
		       "write "
		       "./%s for a path",
		       key->where, name, name);
		return NULL;
	}
	if (strstr(json_text(options, "o"), "bind"))
		return json_pack("{ss ss}", "type", "bind", "source", json_text(options, "device"));
	if (options)
		warn_unsupported("volumes.%s.driver_opts", name);

	int is_external = json_is_object(external) ? 1 : key_flag(key, declared, "external", false);
	const char *own = json_text(json_is_object(external) ? external : declared, "name");
	json_t *mount = is_external < 0 ? NULL
					: json_pack("{ss ss}", "type", "volume", "source",
						    *own ? own : name);
	if (is_external || *own)
		json_object_set_new(mount, "external", json_true());
	if (is_external || is_shared(key, name))
		json_object_set_new(mount, "shared", json_true());
	return mount;
}

static json_t *describe_tmpfs(const struct key *key, const char *size_text, const char *mode_text)
{
	uint64_t size = 0;
	const char *problem = *size_text ? parse_size(size_text, &size) : NULL;
	int mode = *mode_text ? key_mode(key, mode_text) : 01777;
	if (problem)
		report("%s: \"%s\" %s", key->where, size_text, problem);
	if (problem || mode < 0)
		return NULL;
	return json_pack("{ss so}", "type", "tmpfs", "options",
			 size ? json_sprintf("size=%ju,mode=%o", (uintmax_t)size, mode)
			      : json_sprintf("mode=%o", mode));
}

static int add_flags(const struct key *key, const json_t *item, json_t *mount)
{
	auto_free char *text = allocated(strdup(json_text(item, "modes")));
	int read_only = key_flag(key, item, "read_only", false);
	int no_copy = key_flag(key, json_object_get(item, "volume"), "nocopy", false);
	char *rest;

	for (char *mode = strtok_r(text, ",", &rest); mode; mode = strtok_r(NULL, ",", &rest))
		if (!strcmp(mode, "ro"))
			read_only |= 1;
		else if (!strcmp(mode, "nocopy"))
			no_copy |= 1;
		else if (!strcmp(mode, "O"))
			json_object_set_new(mount, "overlay", json_true());
		else if (!mount_mode_has_no_effect(mode))
			warn_unsupported("%s: the mode %s", key->where, mode);
	if (read_only)
		json_object_set_new(mount, "read_only", json_true());
	if (no_copy)
		json_object_set_new(mount, "no_copy", json_true());
	return MIN(MIN(read_only, no_copy), 0);
}

static int check_fields(const struct key *key, json_t *item)
{
	auto_json json_t *rest = allocated(json_copy(item));
	json_t *bind = json_object_get(item, "bind");
	const char *source = json_text(item, "source");

	json_object_del(rest, "bind");
	json_object_del(rest, "volume");
	json_object_del(rest, "tmpfs");
	if (key_check_fields(
		    key, rest,
		    FIELDS("type", "source", "target", "read_only", "consistency", "modes")) < 0 ||
	    key_check_fields(key, bind, FIELDS("create_host_path", "selinux")) < 0 ||
	    key_check_fields(key, json_object_get(item, "volume"), FIELDS("nocopy")) < 0 ||
	    key_check_fields(key, json_object_get(item, "tmpfs"), FIELDS("size", "mode")) < 0)
		return FAILED;
	if (!json_object_get(item, "target"))
		return key_fail(key, ": a mount has no target; write SOURCE:TARGET with no space");

	int may_create = key_flag(key, bind, "create_host_path", true);
	if (!may_create && access(source, F_OK) < 0)
		return key_fail(key, ": %s: %s", source, strerror(errno));
	return MIN(may_create, 0);
}

static int read_volume(const struct key *key, json_t *item)
{
	const char *type = json_text(item, "type"), *source = json_text(item, "source");
	const json_t *tmpfs = json_object_get(item, "tmpfs");
	auto_json json_t *mount = NULL;

	if (check_fields(key, item) < 0)
		return FAILED;
	if (!strcmp(type, "tmpfs"))
		mount = describe_tmpfs(key, json_text(tmpfs, "size"), json_text(tmpfs, "mode"));
	else if (*type && strcmp(type, "bind") && strcmp(type, "volume"))
		return warn_unsupported("%s: the type %s", key->where, type), 0;
	else if (!*source)
		mount = json_pack("{ss}", "type", "image");
	else if (!strcmp(type, "bind"))
		mount = json_pack("{ss ss}", "type", "bind", "source", source);
	else
		mount = describe_volume(key, source);
	if (!mount || add_flags(key, item, mount) < 0)
		return FAILED;
	return add_mount(key, json_text(item, "target"), take_ptr(mount));
}

int read_volumes(const struct key *key)
{
	return key_each(key, read_volume);
}

static int read_one_tmpfs(const struct key *key, json_t *item)
{
	auto_free char *path = allocated(strdup(key_text(key, item) ?: ""));
	char *options = path;
	strsep(&options, ":");
	if (!json_is_string(item) ||
	    add_mount(key, path, json_pack("{ss ss*}", "type", "tmpfs", "options", options)) < 0)
		return FAILED;
	return 0;
}

int read_tmpfs(const struct key *key)
{
	return key_each(key, read_one_tmpfs);
}

int read_shm_size(const struct key *key)
{
	const char *size = key_text(key, key->value);
	json_t *mount = size ? describe_tmpfs(key, size, "") : NULL;
	return mount ? add_mount(key, "/dev/shm", mount) : FAILED;
}

void finish_mounts(const struct key *service)
{
	json_t *mount;
	size_t i;
	json_array_foreach (json_object_get(service->run, "mounts"), i, mount)
		if (service_replicas(service->result) > 1 &&
		    !strcmp(json_text(mount, "type"), "volume"))
			json_object_set_new(mount, "shared", json_true());
}
