#include "stack.h"

#include "base/util.h"
#include "client.h"
#include "jobs.h"

char *stack_key(const char *service, json_int_t replica)
{
	return replica > 1 ? format_text("%s#%lld", service, replica) : allocated(strdup(service));
}

json_t *stack_select(json_t *vms, char **names, bool with_one_offs)
{
	json_t *chosen = allocated(json_object()), *vm;
	const char *key;

	json_object_foreach (vms, key, vm) {
		bool is_named = !names || !*names;
		for (char **name = names; !is_named && *name; name++)
			is_named = !strcmp(*name, json_text(vm, "service"));
		if (is_named && (with_one_offs || !vm_is_one_off(vm)))
			json_object_set(chosen, key, vm);
	}
	return chosen;
}

json_t *stack_vms(const char *stack, char **names)
{
	auto_json json_t *list =
		client_list("vm.list", allocated(json_pack("{sb}", "all", true)), "vms");
	auto_json json_t *all = allocated(json_object());
	size_t i;
	json_t *vm;
	json_array_foreach (list, i, vm) {
		auto_free char *key =
			stack_key(json_text(vm, vm_is_one_off(vm) ? "name" : "service"),
				  json_integer_value(json_object_get(vm, "replica")));
		if (!strcmp(json_text(vm, "stack"), stack))
			json_object_set(all, key, vm);
	}

	for (char **name = names; list && name && *name; name++) {
		auto_json json_t *its = stack_select(all, (char *[]){ *name, NULL }, true);
		if (json_object_size(its) == 0) {
			report("%s has no VM for a service %s: see `vmctl compose ps -a`", stack,
			       *name);
			return NULL;
		}
	}
	return list ? stack_select(all, names, true) : NULL;
}

json_t *stack_find(char **names)
{
	auto_project struct project project = { 0 };
	return project_identify(&project) < 0 ? NULL : stack_vms(project.name, names);
}

json_t *stack_find_one(char *service, uint64_t replica)
{
	auto_json json_t *vms = stack_find((char *[]){ service, NULL });
	auto_free char *key = stack_key(service, (json_int_t)replica);
	if (vms && !json_object_get(vms, key))
		report("%s has no replica %ju: see `vmctl compose ps -a`", service,
		       (uintmax_t)replica);
	return json_incref(json_object_get(vms, key));
}

/* Orders the job `key` after its dependencies among `vms`, or to stop, before them. */
static void add_order(json_t *jobs, json_t *vms, const char *key, bool is_to_stop)
{
	const json_t *labels = json_object_get(json_object_get(vms, key), "labels"), *vm;
	auto_free char *text = allocated(strdup(json_text(labels, LABEL_DEPENDS_ON)));
	const char *other;

	for (char *rest = text, *condition; (condition = strsep(&rest, ","));) {
		auto_json json_t *its =
			stack_select(vms, (char *[]){ strsep(&condition, ":"), NULL }, false);
		json_object_foreach (its, other, vm)
			if (is_to_stop)
				jobs_add_wait(jobs, other, key);
			else
				jobs_add_dependency(jobs, key, other,
						    condition ?: "service_started",
						    json_text(vm, "id"));
	}
}

void stack_add_start(json_t *jobs, const char *key, const json_t *vm)
{
	jobs_add_call(jobs, key,
		      strcmp(json_text(vm, "state"), "paused") ? "vm.start" : "vm.resume",
		      json_pack("{ss}", "vm", json_text(vm, "id")), "running");
}

int stack_start(json_t *vms)
{
	auto_json json_t *jobs = allocated(json_object());
	const char *key;
	const json_t *vm;

	json_object_foreach (vms, key, vm) {
		add_order(jobs, vms, key, false);
		stack_add_start(jobs, key, vm);
	}
	return jobs_run(jobs);
}

int stack_stop(json_t *vms, const uint64_t *timeout_ms, bool remove)
{
	auto_json json_t *jobs = allocated(json_object());
	const char *service;
	const json_t *vm;

	json_object_foreach (vms, service, vm)
		add_order(jobs, vms, service, true);
	json_object_foreach (vms, service, vm) {
		const char *id = json_text(vm, "id");
		json_t *timeout = timeout_ms ? json_integer((json_int_t)*timeout_ms) : NULL;
		jobs_add_call(jobs, service, "vm.stop",
			      json_pack("{ss so*}", "vm", id, "timeout_ms", timeout),
			      remove ? NULL : "stopped");
		if (remove && !json_is_true(json_object_get(vm, "auto_remove")))
			jobs_add_call(jobs, service, "vm.remove", json_pack("{ss}", "vm", id),
				      "removed");
	}
	return jobs_run(jobs);
}
