/* vmctl compose up: makes the VMs that are missing or out of date, and starts the rest. */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "fetch.h"
#include "jobs.h"
#include "plan.h"
#include "stack.h"
#include "terminal.h"

static bool detach, wait_healthy, no_dependencies, force_recreate, no_recreate, remove_orphans;
static struct image_options images;

static bool is_awaited_to_end(const struct project *project, const char *name)
{
	const char *other;
	const json_t *service;
	json_object_foreach (project->services, other, service)
		if (!strcmp(json_text(json_object_get(service, "depends_on"), name),
			    "service_completed_successfully"))
			return true;
	return false;
}

static int await_health(const struct project *project)
{
	auto_json json_t *jobs = allocated(json_object());
	const char *name, *key;
	json_t *service, *vm;
	json_object_foreach (project->services, name, service)
		json_object_foreach (
			is_awaited_to_end(project, name) ? NULL : json_object_get(service, "vms"),
			key, vm)
			jobs_add_call(jobs, key, "vm.wait",
				      json_pack("{sO sb}", "vm", vm, "healthy", true), "ready");
	return jobs_run(jobs);
}

/* Those of the services that were asked for, or with none of all, that have a VM so far. */
static json_t *find_started(const struct plan *plan)
{
	auto_json json_t *all = stack_vms(plan->project->name, NULL);
	return all ? stack_select(all, plan->names, false) : NULL;
}

/* An interruption stops the stack, whether or not all of it has started. */
static int run_in_foreground(struct plan *plan)
{
	int status = signals_catch() < 0 ? FAILED : plan_run(plan);
	auto_json json_t *vms = status < 0 ? NULL : find_started(plan);
	auto_json json_t *params = allocated(json_pack("{sb}", "follow", true));
	status = vms ? stack_print_logs(vms, params) : FAILED;
	signals_release();
	if (!signals_interruption())
		return status;

	report("stopping; a second Ctrl-C leaves at once");
	if (vms)
		return stack_stop(vms, NULL, false);
	vms = find_started(plan);
	stack_stop(vms, NULL, false);
	signals_die_if_interrupted();
	return FAILED;
}

static int up(char **names)
{
	auto_project struct project project = { .has_no_dependencies = no_dependencies && *names };
	auto_plan struct plan plan = { &project, names, force_recreate, no_recreate,
				       remove_orphans };
	if (force_recreate && no_recreate)
		return fail("give --force-recreate or --no-recreate, not both");
	if (project_load(&project, names) < 0 || project_get_images(&project, &images) < 0 ||
	    plan_begin(&plan) < 0)
		return FAILED;

	const char *name;
	json_t *service;
	json_object_foreach (project.services, name, service)
		if (plan_service(&plan, name) < 0)
			return FAILED;
	if (!detach && !wait_healthy)
		return run_in_foreground(&plan);
	if (plan_run(&plan) < 0)
		return FAILED;
	return wait_healthy ? await_health(&project) : 0;
}

static const struct option options[] = {
	{ "detach", 'd', NULL, "Return once all have started", .flag = &detach },
	{ "wait", 0, NULL, "Return once all are healthy", .flag = &wait_healthy },
	{ "build", 0, NULL, "Build even the images that exist", .flag = &images.always_build },
	{ "pull", 0, "missing|always|never", "When to pull images", .text = &images.pull },
	{ "force-recreate", 0, NULL, "Replace even the VMs that are up to date",
	  .flag = &force_recreate },
	{ "no-recreate", 0, NULL, "Replace none", .flag = &no_recreate },
	{ "no-deps", 0, NULL, "Leave what they depend on alone", .flag = &no_dependencies },
	{ "remove-orphans", 0, NULL, "Remove the VMs of services that are gone",
	  .flag = &remove_orphans },
	{ 0 },
};

const struct command command_compose_up = {
	.name = "compose up",
	.operands = "[SERVICE...]",
	.summary = "Start a Compose file's services, a VM each",
	.max_operands = MANY,
	.options = options,
	.group_options = project_options,
	.run = up,
};
