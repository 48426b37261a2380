#include "plan.h"

#include "base/util.h"
#include "client.h"
#include "definition.h"
#include "jobs.h"
#include "key.h"
#include "stack.h"

void plan_free(struct plan *plan)
{
	json_decref(plan->vms);
	json_decref(plan->early);
	json_decref(plan->jobs);
}

static bool is_orphan(const struct plan *plan, const json_t *vm)
{
	return !json_object_get(json_object_get(plan->project->model, "services"),
				json_text(vm, "service"));
}

static bool stack_has(const json_t *volumes, const char *stack, const char *name)
{
	const json_t *volume;
	size_t i;
	json_array_foreach (volumes, i, volume)
		if (!strcmp(json_text(volume, "stack"), stack) &&
		    !strcmp(json_text(volume, "name"), name))
			return true;
	return false;
}

/* Release 0.3.0 kept every volume in its stack, under its key, and one for each service. */
static void find_former_volume(const struct project *project, const char *service, json_t *mount,
			       const json_t *volumes)
{
	json_t *declared = json_object_get(project->model, "volumes"), *settings;
	const char *key;

	json_object_foreach (json_object_get(mount, "external") ? declared : NULL, key, settings)
		if (!strcmp(json_text(settings, "name"), json_text(mount, "source")) &&
		    stack_has(volumes, project->name, key))
			json_object_set_new(mount, "source", json_string(key));

	auto_free char *own = format_text("%.31s-%.31s", json_text(mount, "source"), service);
	if (!json_object_get(declared, own) && stack_has(volumes, project->name, own))
		report("warning: %s now shares the volume %s; what it had apart is kept as %s/%s",
		       service, json_text(mount, "source"), project->name, own);
}

int plan_begin(struct plan *plan)
{
	struct project *project = plan->project;
	auto_json json_t *volumes = client_list("volume.list", NULL, "volumes");
	const char *name;
	json_t *value, *mount;
	size_t i;

	plan->vms = volumes ? stack_vms(project->name, NULL) : NULL;
	plan->early = allocated(json_object());
	plan->jobs = allocated(json_object());
	json_object_foreach (plan->vms, name, value) {
		const json_t *label =
			json_object_get(json_object_get(value, "labels"), LABEL_ORIGIN);
		/* A fork of release 0.3.0's has no such label. */
		if (!project->origin && (label || *json_text(value, "parent")))
			project->origin = allocated(strdup(json_string_value(label) ?: ""));
	}
	project->origin = project->origin ?: allocated(strdup(project->name));
	json_object_foreach (project->services, name, value)
		json_array_foreach (json_object_get(json_object_get(value, "run"), "mounts"), i,
				    mount)
			if (!strcmp(json_text(mount, "type"), "volume"))
				find_former_volume(project, name, mount, volumes);
	return plan->vms ? 0 : FAILED;
}

/* The mount of `params` for a volume that is a disk of `vm`, which may be NULL. */
static const json_t *find_disk(const json_t *vm, const json_t *params, bool only_shared)
{
	const json_t *has, *wants;
	size_t i, n;

	json_array_foreach (json_object_get(vm, "mounts"), i, has)
		json_array_foreach (json_object_get(params, "mounts"), n, wants)
			if (json_is_true(json_object_get(has, "block")) &&
			    !strcmp(json_text(has, "source"), json_text(wants, "source")) &&
			    (!only_shared || json_object_get(wants, "shared")))
				return wants;
	return NULL;
}

/* A service that has been renamed takes the place of the VM that has its volume. */
static json_t *take_predecessor(struct plan *plan, const char *key, const json_t *params)
{
	const char *other;
	json_t *vm;

	json_object_foreach (json_object_get(plan->vms, key) ? NULL : plan->vms, other, vm)
		if (is_orphan(plan, vm) && find_disk(vm, params, false)) {
			report("%s takes the place of %s, and its volume %s", key, other,
			       json_text(find_disk(vm, params, false), "source"));
			key = other;
			break;
		}
	vm = json_incref(json_object_get(plan->vms, key));
	json_object_del(plan->vms, key);
	return vm;
}

void plan_dependencies(const struct plan *plan, const char *key, const json_t *service)
{
	const char *name, *other;
	const json_t *condition, *vm;

	json_object_foreach (json_object_get(service, "depends_on"), name, condition)
		json_object_foreach (
			json_object_get(json_object_get(plan->project->services, name), "vms"),
			other, vm)
			jobs_add_dependency(plan->jobs, key, other, json_string_value(condition),
					    json_string_value(vm));
}

static bool is_forced(const struct plan *plan, const char *name)
{
	for (char **given = plan->names; plan->force_recreate && *given; given++)
		if (!strcmp(*given, name))
			return true;
	return plan->force_recreate && !*plan->names;
}

static int plan_replica(struct plan *plan, const char *name, json_t *service, json_int_t replica)
{
	auto_free char *key = stack_key(name, replica);
	auto_json json_t *params = definition_params(plan->project, name, service, replica);
	auto_json json_t *vm = take_predecessor(plan, key, params);
	bool is_kept =
		vm && !is_orphan(plan, vm) &&
		(plan->no_recreate ||
		 (!is_forced(plan, name) && definition_matches(plan->project, name, service, vm)));
	json_t *handle = is_kept ? json_object_get(vm, "id") : json_object_get(params, "name");

	json_object_set(field_of(service, "vms", json_object), key, handle);
	plan_dependencies(plan, key, service);
	if (is_kept) {
		stack_add_start(plan->jobs, key, vm);
		return 0;
	}

	/* Its disk must become a folder before any other VM can have the volume. */
	bool is_early = find_disk(vm, params, true);
	json_object_set(params, "replaces", json_object_get(vm, "id"));
	jobs_add_call(is_early ? plan->early : plan->jobs, key, "vm.run", json_incref(params),
		      vm ? "recreated" : "started");
	if (is_early)
		jobs_add_call(plan->jobs, key, "vm.start", json_pack("{sO}", "vm", handle), NULL);
	return definition_make_folders(params);
}

int plan_service(struct plan *plan, const char *name)
{
	json_t *service = json_object_get(plan->project->services, name);

	field_of(service, "vms", json_object);
	for (json_int_t replica = 1; replica <= service_replicas(service); replica++)
		if (plan_replica(plan, name, service, replica) < 0)
			return FAILED;
	return 0;
}

/* What is to go is first stopped, since it may have a port, and removed once all else runs. */
int plan_run(struct plan *plan)
{
	auto_json json_t *going = allocated(json_object());
	const char *key;
	json_t *vm;

	json_object_foreach (plan->vms, key, vm) {
		const json_t *service =
			json_object_get(plan->project->services, json_text(vm, "service"));
		if (is_orphan(plan, vm) ? plan->remove_orphans
					: json_object_get(service, "vms") && !vm_is_one_off(vm))
			json_object_set(going, key, vm);
		else if (is_orphan(plan, vm))
			report("warning: %s is no longer in the file; --remove-orphans removes its "
			       "VM",
			       key);
	}
	if (stack_stop(going, NULL, false) < 0 || jobs_run(plan->early) < 0 ||
	    jobs_run(plan->jobs) < 0)
		return FAILED;
	return stack_stop(going, NULL, true);
}
