#include "daemon/host/spec_edit.h"

#include "base/architecture.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/operation.h"
#include "net/link.h"

static const struct {
	const char *name, *option;
	enum cgroup_controller controller;
	uint64_t least;
} limits[] = {
	{ "cpu_quota", "--cpu-quota", CGROUP_CPU, MIN_CPU_QUOTA },
	{ "host_memory", "--host-memory", CGROUP_MEMORY },
	{ "io_bps", "--io-bps", CGROUP_IO, MIN_IO_BPS },
	{ "io_iops", "--io-iops", CGROUP_IO, MIN_IO_IOPS },
};

static uint64_t number(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

bool settings_have_limits(const json_t *settings)
{
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		if (json_object_get(settings, limits[i].name))
			return true;
	return false;
}

static int check_limits(const json_t *settings, uint64_t ram, struct error *err)
{
	uint64_t memory = number(settings, "host_memory");
	if (memory && memory < cgroup_least_memory(ram))
		return error_set(
			err, EINVAL,
			"--host-memory must be at least %ju MiB, to hold its RAM and its VMM",
			(uintmax_t)(cgroup_least_memory(ram) / MIB));

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		uint64_t value = number(settings, limits[i].name);
		if (value && value < limits[i].least)
			return error_set(err, EINVAL, "%s must be at least %ju", limits[i].option,
					 (uintmax_t)limits[i].least);
		if (value && cgroup_need(limits[i].controller, err) < 0)
			return error_wrap(err, "%s cannot be enforced", limits[i].option);
	}
	return 0;
}

static int choose_network(json_t *json, const json_t *settings, struct error *err)
{
	const char *network = json_string_value(json_object_get(json, "network"));
	bool is_new = !network, was_asked = json_object_get(settings, "network");
	bool needs_one = json_object_get(settings, "netns") ||
			 json_array_size(json_object_get(settings, "ports")) ||
			 json_array_size(json_object_get(settings, "allow"));

	/* Without the agent, nothing in the guest would set a network up. */
	if (is_new)
		network =
			needs_one || json_is_true(json_object_get(json, "agent")) ? "nat" : "none";
	if (needs_one && strcmp(network, "none") == 0)
		return error_set(err, EINVAL,
				 "a VM with no network can have neither --publish nor --allow; "
				 "give it --network nat");
	struct error why;
	if (!was_asked && !needs_one && strcmp(network, "none") != 0 && geteuid() != 0 &&
	    link_check_rights(&why) < 0) {
		network = "none";
		error_prefix(&why,
			     is_new ? "the VM has no network" : "the VM has lost its network");
		operation_warn(why.message);
	}
	json_object_set_new(json, "network", json_string(network));
	return 0;
}

int spec_edit(struct spec *spec, json_t *base, json_t *settings, struct error *err)
{
	auto_json json_t *json = json_copy(base);
	json_t *env = json_copy(json_object_get(base, "env")) ?: json_array();
	json_t *labels = json_copy(json_object_get(base, "labels")) ?: json_object();
	const char *key;
	json_t *value;

	json_object_foreach (settings, key, value) {
		if (json_is_null(value))
			json_object_del(json, key);
		else
			json_object_set(json, key, value);
	}
	json_array_extend(env, json_object_get(settings, "env"));
	json_object_update(labels, json_object_get(settings, "labels"));
	json_object_set_new(json, "architecture", json_string(ARCHITECTURE));
	json_object_set_new(json, "env", env);
	json_object_set_new(json, "labels", labels);

	if (choose_network(json, settings, err) < 0 ||
	    check_limits(settings, number(json, "memory"), err) < 0)
		return error_result(err);
	return spec_parse(spec, json, err);
}

int spec_edit_clone(struct spec *spec, json_t *base, json_t *settings, struct error *err)
{
	auto_json json_t *json = json_copy(base);
	const json_t *theirs = json_object_get(base, "ports");
	json_t *ours = json_array();

	for (size_t i = 0; i < json_array_size(theirs); i++) {
		struct port port = spec_port(theirs, i);
		port.host = 0;
		json_array_append_new(ours, json_string(port_text(port).text));
	}
	json_object_set_new(json, "ports", ours);
	json_object_del(json, "last_ports");
	json_object_del(json, "netns");
	json_object_del(json, "cgroup");
	return spec_edit(spec, json, settings, err);
}
