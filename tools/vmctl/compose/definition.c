#include "definition.h"

#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/address.h"
#include "base/util.h"
#include "command.h"
#include "key.h"
#include "stack.h"

/* With no names in it that a fork changes, so that the fork of a stack is up to date too. */
static json_t *hash_of(const json_t *service)
{
	auto_json json_t *essence = allocated(json_deep_copy(service));
	for (const char *const *key = FIELDS("build", "pull", "replicas", "vms"); *key; key++)
		json_object_del(essence, *key);
	json_object_del(json_object_get(essence, "run"), "image");
	auto_free char *text = allocated(json_dumps(essence, JSON_COMPACT | JSON_SORT_KEYS));
	return allocated(json_sprintf("%016jx", (uintmax_t)XXH3_64bits(text, strlen(text))));
}

static void add_former_mount(json_t *run, const json_t *mount)
{
	const char *source = json_text(mount, "source"), *target = json_text(mount, "target");
	size_t length = strlen(target), at = 0;

	while (length > 1 && target[length - 1] == '/')
		length--;
	if (*source && strcmp(json_text(mount, "type"), "bind"))
		json_array_append_new(
			field_of(run, "volumes", json_array),
			json_pack("{ss ss%}", "name", source, "path", target, length));
	if (source[0] != '/' || access(source, F_OK) < 0)
		return;
	json_t *copies = field_of(run, "copies", json_array);
	while (at < json_array_size(copies) &&
	       strlen(json_text(json_array_get(copies, at), "guest")) <= length)
		at++;
	json_array_insert_new(copies, at,
			      json_pack("{ss ss%}", "host", source, "guest", target, length));
}

/* As release 0.3.0 read the service. A VM of its making is not replaced for keys that it ignored.
 */
static json_t *former_hash_of(const json_t *service, const json_t *written)
{
	auto_json json_t *former = allocated(json_deep_copy(service));
	json_t *run = json_object_get(former, "run"), *mount;
	size_t i;

	for (const char *const *key = FIELDS("mounts", "read_only", "hostname", "extra_hosts",
					     "dns", "dns_search", "sysctls", "ulimits", "networks");
	     *key; key++)
		json_object_del(run, *key);
	if (!strcmp(json_text(run, "network"), "restricted"))
		json_object_del(run, "network");
	json_array_foreach (json_object_get(written, "volumes"), i, mount)
		add_former_mount(run, mount);
	return hash_of(former);
}

bool definition_matches(const struct project *project, const char *name, const json_t *service,
			const json_t *vm)
{
	const json_t *labels = json_object_get(vm, "labels");
	const json_t *written = json_object_get(json_object_get(project->model, "services"), name);
	auto_json json_t *hash = json_object_get(labels, LABEL_ORIGIN)
					 ? hash_of(service)
					 : former_hash_of(service, written);
	return json_equal(hash, json_object_get(labels, LABEL_HASH));
}

static json_t *describe_dependencies(json_t *depends_on)
{
	auto_json json_t *items = allocated(json_array());
	const char *name;
	json_t *condition;

	json_object_foreach (depends_on, name, condition)
		json_array_append_new(items,
				      json_sprintf("%s:%s", name, json_string_value(condition)));
	auto_free char *text = join_texts(items, ",");
	return json_string(text);
}

/* A VM that replaces another gets the ports that were picked for that one. */
static void let_ports_be_picked(json_t *ports)
{
	for (size_t i = 0; i < json_array_size(ports); i++) {
		struct port port;
		port_parse(json_string_value(json_array_get(ports, i)), &port,
			   &(struct error){ 0 });
		port.host = 0;
		json_array_set_new(ports, i, json_string(port_text(port).text));
	}
}

json_t *definition_params(const struct project *project, const char *name, const json_t *service,
			  json_int_t replica)
{
	json_t *params = allocated(json_deep_copy(json_object_get(service, "run")));
	bool is_fork = strcmp(project->origin, project->name);

	if (is_fork)
		json_object_del(params, "name");
	if (is_fork || replica != 1)
		let_ports_be_picked(json_object_get(params, "ports"));
	if (replica != 1)
		json_object_set_new(params, "replica", json_integer(replica));
	json_object_update_missing_new(
		params,
		allocated(json_pack("{ss ss ss so sb s{}}", "stack", project->name, "service", name,
				    "pull", "never", "name",
				    json_sprintf("%s-%s-%lld", project->name, name, replica),
				    "require_reflink", globals.require_reflink, "labels")));
	json_object_update_new(
		json_object_get(params, "labels"),
		json_pack("{so so ss}", LABEL_HASH, hash_of(service), LABEL_DEPENDS_ON,
			  describe_dependencies(json_object_get(service, "depends_on")),
			  LABEL_ORIGIN, project->origin));
	return params;
}

int definition_make_folders(const json_t *params)
{
	const json_t *mount;
	size_t i;

	json_array_foreach (json_object_get(params, "mounts"), i, mount) {
		auto_free char *path = format_text("%s/", json_text(mount, "source"));
		if (path[0] != '/' || !path[1] || access(json_text(mount, "source"), F_OK) == 0)
			continue;
		for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
			*slash = '\0';
			if (mkdir(path, 0777) < 0 && errno != EEXIST)
				return fail("cannot make %s to share: %s", path, strerror(errno));
		}
	}
	return 0;
}
