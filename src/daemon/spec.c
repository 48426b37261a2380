#include "daemon/spec.h"

#include <ctype.h>
#include <string.h>

#include "base/vmm_protocol.h"
#include "store/file_copy.h"

static bool is_texts(const json_t *array)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (!json_is_string(json_array_get(array, i)))
			return false;
	return !array || json_is_array(array);
}

static const char *item(const json_t *list, size_t index)
{
	return json_string_value(json_array_get(list, index));
}

static int check_list(const json_t *list, const char *name, struct error *err)
{
	if (is_texts(list) && json_array_size(list) <= MAX_NETWORK_LIST)
		return 0;
	return error_set(err, EINVAL, "%s must be an array of at most %d strings", name,
			 MAX_NETWORK_LIST);
}

int spec_check_destinations(const json_t *list, struct error *err)
{
	int result = check_list(list, "allow", err);
	for (size_t i = 0; result == 0 && i < json_array_size(list); i++)
		result = destination_parse(item(list, i), &(struct destination){ 0 }, err);
	return result;
}

int spec_check_ports(const json_t *list, struct error *err)
{
	int result = check_list(list, "ports", err);
	for (size_t i = 0; result == 0 && i < json_array_size(list); i++)
		result = port_parse(item(list, i), &(struct port){ 0 }, err);
	return result;
}

struct destination spec_destination(const json_t *list, size_t index)
{
	struct error ignored;
	struct destination destination;
	destination_parse(item(list, index), &destination, &ignored);
	return destination;
}

struct port spec_port(const json_t *list, size_t index)
{
	struct error ignored;
	struct port port;
	port_parse(item(list, index), &port, &ignored);
	return port;
}

static bool parse_network(struct spec *spec, struct error *err)
{
	const char *network = "none";
	json_int_t idle_timeout_ms = 0;

	if (json_unpack(spec->json, "{s?s s?o s?o s?o s?I}", "network", &network, "allow",
			&spec->allow, "ports", &spec->ports, "last_ports", &spec->last_ports,
			"idle_timeout_ms", &idle_timeout_ms) < 0)
		return false;
	spec->has_network = strcmp(network, "nat") == 0;
	spec->idle_timeout_ns = (uint64_t)idle_timeout_ms * NS_PER_MS;
	return (spec->has_network || strcmp(network, "none") == 0) &&
	       (uint64_t)idle_timeout_ms <= MAX_TIMEOUT_MS &&
	       spec_check_destinations(spec->allow, err) == 0 &&
	       spec_check_ports(spec->ports, err) == 0 &&
	       spec_check_ports(spec->last_ports, err) == 0;
}

int spec_parse(struct spec *spec, json_t *json, struct error *err)
{
	struct spec parsed = { .json = json };
	json_int_t cpus, memory, disk_size, allow_fork = 0;
	int agent, own_kernel, own_initrd, stdin_open = 0, tty = 0;
	json_error_t problem;

	if (json_unpack_ex(json, &problem, 0,
			   "{sI sI sI sb sb sb s?s s?s s?s s?s s?o s?o s?o s?b s?b s?I s?s}",
			   "cpus", &cpus, "memory", &memory, "disk_size", &disk_size, "agent",
			   &agent, "own_kernel", &own_kernel, "own_initrd", &own_initrd, "append",
			   &parsed.append, "init", &parsed.init, "workdir", &parsed.workdir, "user",
			   &parsed.user, "command", &parsed.command, "env", &parsed.env, "labels",
			   &parsed.labels, "stdin", &stdin_open, "tty", &tty, "allow_fork",
			   &allow_fork, "family", &parsed.family) < 0)
		return error_set(err, EBADMSG, "its description is invalid: %s", problem.text);

	parsed.cpus = (uint32_t)cpus;
	parsed.memory = (uint64_t)memory;
	parsed.disk_size = (uint64_t)disk_size;
	if (cpus < 1 || cpus > VM_MAX_CPUS || parsed.memory < VM_MIN_MEMORY ||
	    parsed.memory > VM_MAX_MEMORY || parsed.memory % VM_MEMORY_ALIGN ||
	    parsed.disk_size > VM_MAX_DISK || !is_texts(parsed.command) || !is_texts(parsed.env) ||
	    (parsed.labels && !json_is_object(parsed.labels)) || allow_fork < 0 ||
	    allow_fork > MAX_ALLOW_FORK || (allow_fork > 0 && !parsed.family) ||
	    !parse_network(&parsed, err))
		return error_set(err, EBADMSG, "its description has an impossible value");

	parsed.agent = agent;
	parsed.own_kernel = own_kernel;
	parsed.own_initrd = own_initrd;
	parsed.stdin_open = stdin_open;
	parsed.tty = tty;
	parsed.allow_fork = (uint32_t)allow_fork;
	*spec = spec_share(&parsed);
	return 0;
}

int spec_replace(struct spec *spec, json_t *json, struct error *err)
{
	struct spec parsed;
	if (spec_parse(&parsed, json, err) < 0)
		return error_result(err);
	spec_free(spec);
	*spec = parsed;
	return 0;
}

struct spec spec_share(const struct spec *spec)
{
	json_incref(spec->json);
	return *spec;
}

void spec_free(struct spec *spec)
{
	json_decref(spec->json);
	*spec = (struct spec){ 0 };
}

struct spec_files spec_files(const struct spec *spec)
{
	struct spec_files files = { { NULL } };
	size_t count = 0;

	if (spec->disk_size)
		files.names[count++] = FILE_DISK;
	if (spec->own_kernel)
		files.names[count++] = FILE_KERNEL;
	if (spec->own_initrd)
		files.names[count++] = FILE_INITRD;
	return files;
}

static int link_file(int source_dir, int target_dir, const char *name, struct error *err)
{
	if (linkat(source_dir, name, target_dir, name, 0) < 0)
		return error_errno(err, "sharing its %s", name);
	return 0;
}

int spec_link_boot_files(const struct spec *spec, int source_dir, int target_dir, struct error *err)
{
	if (spec->own_kernel && link_file(source_dir, target_dir, FILE_KERNEL, err) < 0)
		return error_result(err);
	return spec->own_initrd ? link_file(source_dir, target_dir, FILE_INITRD, err) : 0;
}

int spec_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err)
{
	if (spec->disk_size && file_copy_named(source_dir, target_dir, FILE_DISK, err) < 0)
		return error_result(err);
	return spec_link_boot_files(spec, source_dir, target_dir, err);
}

bool name_is_valid(const char *name)
{
	for (const char *c = name; *c; c++)
		if (!isalnum((unsigned char)*c) && (c == name || !strchr("_.-", *c)))
			return false;
	return name[0] && strlen(name) < NAME_SIZE;
}
