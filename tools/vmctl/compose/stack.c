#include "stack.h"

#include "base/util.h"
#include "client.h"
#include "jobs.h"

json_t *stack_vms(const char *stack, char **names)
{
	auto_json json_t *list =
		client_list("vm.list", allocated(json_pack("{sb}", "all", true)), "vms");
	auto_json json_t *all = allocated(json_object()), *chosen = allocated(json_object());
	size_t i;
	json_t *vm;
	json_array_foreach (list, i, vm)
		if (!strcmp(json_text(vm, "stack"), stack))
			json_object_set(all, json_text(vm, "service"), vm);
	if (!list || !names || !*names)
		return list ? take_ptr(all) : NULL;

	for (; *names; names++)
		if (json_object_set(chosen, *names, json_object_get(all, *names)) < 0) {
			report("%s has no VM for a service %s: see `vmctl compose ps -a`", stack,
			       *names);
			return NULL;
		}
	return take_ptr(chosen);
}

static void hold_back_dependencies(json_t *jobs, const char *service, const json_t *vm)
{
	auto_free char *names =
		allocated(strdup(json_text(json_object_get(vm, "labels"), LABEL_DEPENDS_ON)));
	char *rest;
	for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
		jobs_add_wait(jobs, name, service);
}

int stack_stop(json_t *vms, const uint64_t *timeout_ms, bool remove)
{
	auto_json json_t *jobs = allocated(json_object());
	const char *service;
	const json_t *vm;

	json_object_foreach (vms, service, vm)
		hold_back_dependencies(jobs, service, vm);
	json_object_foreach (vms, service, vm) {
		const char *id = json_text(vm, "id");
		json_t *timeout = timeout_ms ? json_integer((json_int_t)*timeout_ms) : NULL;
		jobs_add_call(jobs, service, "vm.stop",
			      json_pack("{ss so*}", "vm", id, "timeout_ms", timeout),
			      remove ? NULL : "stopped");
		if (remove)
			jobs_add_call(jobs, service, "vm.remove", json_pack("{ss}", "vm", id),
				      "removed");
	}
	return jobs_run(jobs);
}
