#include "daemon/ops/limit_spec.h"

#include "daemon/host/cgroup.h"

/*
 * A cgroup's writers are throttled once 15% of its memory is dirty, and all of a VM's own RAM may
 * be dirty at once.
 */
#define DEFAULT_MEMORY_FACTOR 8

#define VMM_MEMORY (64 * MIB)
#define PAGE_TABLE_SHARE 16

static const struct {
	const char *name, *option;
	enum cgroup_controller controller;
	uint64_t least;
} keys[] = {
	{ "cpu_quota", "--cpu-quota", CGROUP_CPU, MIN_CPU_QUOTA },
	{ "host_memory", "--host-memory", CGROUP_MEMORY },
	{ "io_bps", "--io-bps", CGROUP_IO, MIN_IO_BPS },
	{ "io_iops", "--io-iops", CGROUP_IO, MIN_IO_IOPS },
};

/* Any VM may come to borrow its RAM, and what it then writes cannot be evicted. */
static uint64_t least_memory(uint64_t ram)
{
	return roundup(ram + ram / PAGE_TABLE_SHARE, MIB) + VMM_MEMORY;
}

bool limit_spec_is_given(const struct call *call)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (param(call, keys[i].name))
			return true;
	return false;
}

int limit_spec_apply(json_t *json, const struct call *call, struct error *err)
{
	uint64_t memory = param_number(call, "host_memory", 0);
	uint64_t least =
		least_memory((uint64_t)json_integer_value(json_object_get(json, "memory")));
	if (memory && memory < least)
		return error_set(
			err, EINVAL,
			"--host-memory must be at least %ju MiB, to hold its RAM and its VMM",
			(uintmax_t)(least / MIB));

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		uint64_t value = param_number(call, keys[i].name, 0);
		if (value && value < keys[i].least)
			return error_set(err, EINVAL, "%s must be at least %ju", keys[i].option,
					 (uintmax_t)keys[i].least);
		if (value && cgroup_need(keys[i].controller, err) < 0)
			return error_wrap(err, "%s cannot be enforced", keys[i].option);
		if (param(call, keys[i].name))
			json_object_set(json, keys[i].name, param(call, keys[i].name));
	}
	return 0;
}

void limit_spec_copy(json_t *json, const json_t *from)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_mirror(json, from, keys[i].name);
}

struct limits limit_spec_in_effect(const struct spec *spec)
{
	struct limits limits = spec->limits;

	if (!limits.cpu_quota)
		limits.cpu_quota = (uint64_t)(spec->cpus + 1) * CPU_PERIOD_US;
	if (!limits.host_memory)
		limits.host_memory = spec->memory * DEFAULT_MEMORY_FACTOR + VMM_MEMORY;
	/* A rollback can bring more RAM than the limit was chosen for. */
	limits.host_memory = MAX(limits.host_memory, least_memory(spec->memory));
	return limits;
}
