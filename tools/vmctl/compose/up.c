/* vmctl compose up: makes the VMs that are missing or out of date, and starts the rest. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/util.h"
#include "client.h"
#include "command.h"
#include "env.h"
#include "images.h"
#include "jobs.h"
#include "project.h"
#include "pull.h"
#include "stack.h"
#include "terminal.h"

static bool detach, wait_healthy, always_build, force_recreate, remove_orphans;
static const char *pull_policy;

static const char *text_or_null(const json_t *object, const char *field)
{
	return json_string_value(json_object_get(object, field));
}

static json_t *build_image(const char *tag, const json_t *settings)
{
	auto_env struct list arguments = { 0 };
	const char *name;
	const json_t *value;
	json_object_foreach (json_object_get(settings, "arguments"), name, value)
		list_add(&arguments, format_text("%s=%s", name, json_string_value(value)));
	return image_build(&(struct build){ tag, json_text(settings, "context"),
					    text_or_null(settings, "file"),
					    text_or_null(settings, "target"), arguments });
}

static bool have_image(const char *name)
{
	auto_json json_t *params = allocated(json_pack("{ss ss}", "image", name, "pull", "never"));
	auto_free char *text = allocated(json_dumps(params, JSON_COMPACT));
	return vmfork_call(client_open(VMFORK_OPEN_START_DAEMON), "image.pull", text, NULL, NULL) ==
	       0;
}

/* Gives the service its "image_id". */
static int get_image(const char *name, json_t *service)
{
	const char *reference = json_text(json_object_get(service, "run"), "image");
	const char *policy = pull_policy ? pull_policy : json_text(service, "pull");
	const json_t *build = json_object_get(service, "build");
	bool is_to_build = !strcmp(policy, "build");

	auto_json json_t *image = NULL;
	if (build && (always_build || is_to_build || !have_image(reference))) {
		report("%s: building %s", name, reference);
		image = build_image(reference, build);
	} else {
		image = pull_image(
			&(struct pull){ reference, build || is_to_build ? "never" : policy });
	}
	return json_object_set(service, "image_id", json_object_get(image, "id"));
}

/* With no names in it that a fork changes, so that the fork of a stack is up to date too. */
static json_t *hash_of(const json_t *service)
{
	auto_json json_t *essence = allocated(json_deep_copy(service));
	json_object_del(essence, "build");
	json_object_del(essence, "pull");
	json_object_del(json_object_get(essence, "run"), "image");
	auto_free char *text = allocated(json_dumps(essence, JSON_COMPACT | JSON_SORT_KEYS));
	return allocated(json_sprintf("%016jx", (uintmax_t)XXH3_64bits(text, strlen(text))));
}

static json_t *names_of(json_t *object)
{
	json_t *names = allocated(json_string("")), *value;
	const char *name;
	json_object_foreach (object, name, value) {
		auto_json json_t *start = names;
		names = allocated(json_sprintf("%s%s%s", json_string_value(start),
					       json_string_length(start) ? "," : "", name));
	}
	return names;
}

static json_t *make_run_params(const struct project *project, const char *name,
			       const json_t *service)
{
	json_t *params = allocated(json_deep_copy(json_object_get(service, "run")));
	json_object_update_missing_new(
		params, allocated(json_pack("{ss ss ss so sb s{}}", "stack", project->name,
					    "service", name, "pull", "never", "name",
					    json_sprintf("%s-%s-1", project->name, name),
					    "require_reflink", globals.require_reflink, "labels")));
	json_object_update_new(json_object_get(params, "labels"),
			       json_pack("{so so}", LABEL_HASH, hash_of(service), LABEL_DEPENDS_ON,
					 names_of(json_object_get(service, "depends_on"))));
	return params;
}

static void say_where_data_lives(const struct project *project, const char *name, const json_t *run)
{
	size_t i;
	const json_t *mount;
	json_array_foreach (json_object_get(run, "copies"), i, mount)
		report("%s: %s is copied to %s, not shared; `up --force-recreate` copies it anew",
		       name, json_text(mount, "host"), json_text(mount, "guest"));

	json_array_foreach (json_object_get(run, "volumes"), i, mount) {
		const char *volume = json_text(mount, "name"), *other;
		const json_t *service;
		report("%s: the volume %s lives on this VM's disk", name, volume);
		json_object_foreach (project->services, other, service) {
			const json_t *its =
				json_object_get(json_object_get(service, "run"), "volumes");
			for (size_t n = 0; strcmp(other, name) && n < json_array_size(its); n++)
				if (!strcmp(json_text(json_array_get(its, n), "name"), volume))
					report("warning: %s: the volume %s is not shared: %s has "
					       "its own",
					       name, volume, other);
		}
	}
}

static void add_dependency(json_t *jobs, const char *name, const char *other, const char *condition,
			   const char *vm)
{
	jobs_add_wait(jobs, name, other);
	if (!strcmp(condition, "service_started"))
		return;

	bool healthy = !strcmp(condition, "service_healthy");
	json_t *step = jobs_add_call(jobs, name, "vm.wait",
				     json_pack("{ss sb}", "vm", vm, "healthy", healthy), NULL);
	auto_free char *otherwise =
		healthy ? format_text("it waits for %s to be healthy, which has no health check",
				      other)
			: format_text(
				  "it waits for %s, which has failed: see `vmctl compose logs %s`",
				  other, other);
	step_expect(step, healthy ? "health" : "exit_code", healthy ? NULL : json_integer(0),
		    otherwise);
}

/* Gives the service its "vm", which is how later steps name it. */
static void plan_service(json_t *jobs, const struct project *project, const char *name,
			 json_t *service, const json_t *vm)
{
	const char *other, *id = json_text(vm, "id");
	const json_t *condition;
	json_object_foreach (json_object_get(service, "depends_on"), other, condition)
		add_dependency(jobs, name, other, json_string_value(condition),
			       json_text(json_object_get(project->services, other), "vm"));

	auto_json json_t *params = make_run_params(project, name, service);
	const char *hash = json_text(json_object_get(params, "labels"), LABEL_HASH);
	if (vm && !force_recreate &&
	    !strcmp(hash, json_text(json_object_get(vm, "labels"), LABEL_HASH))) {
		json_object_set_new(service, "vm", json_string(id));
		jobs_add_call(jobs, name,
			      strcmp(json_text(vm, "state"), "paused") ? "vm.start" : "vm.resume",
			      json_pack("{ss}", "vm", id), "running");
		return;
	}

	if (vm) {
		jobs_add_call(jobs, name, "vm.stop", json_pack("{ss}", "vm", id), NULL);
		jobs_add_call(jobs, name, "vm.remove", json_pack("{ss}", "vm", id), NULL);
	}
	say_where_data_lives(project, name, params);
	json_object_set(service, "vm", json_object_get(params, "name"));
	jobs_add_call(jobs, name, "vm.run", json_incref(params), vm ? "recreated" : "started");
}

static int deal_with_orphans(const struct project *project, json_t *vms)
{
	auto_json json_t *orphans = allocated(json_object());
	const char *name;
	json_t *vm;
	json_object_foreach (vms, name, vm) {
		if (json_object_get(json_object_get(project->model, "services"), name))
			continue;
		json_object_set(orphans, name, vm);
		if (!remove_orphans)
			report("warning: %s is no longer in the file; --remove-orphans removes its "
			       "VM",
			       name);
	}
	return remove_orphans ? stack_stop(orphans, NULL, true) : 0;
}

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
	const char *name;
	const json_t *service;
	json_object_foreach (project->services, name, service)
		if (!is_awaited_to_end(project, name))
			jobs_add_call(jobs, name, "vm.wait",
				      json_pack("{ss sb}", "vm", json_text(service, "vm"),
						"healthy", true),
				      "ready");
	return jobs_run(jobs);
}

/* Stops those of the services `names`, or with none of all, that have a VM so far. */
static void stop_started(const struct project *project, char **names)
{
	auto_json json_t *all = stack_vms(project->name, NULL), *named = allocated(json_object());
	for (char **name = names; *name; name++)
		json_object_set(named, *name, json_object_get(all, *name));
	stack_stop(*names ? named : all, NULL, false);
}

/* An interruption stops the stack, whether or not all of it has started. */
static int run_in_foreground(const struct project *project, char **names, json_t *jobs)
{
	int status = signals_catch() < 0 ? FAILED : jobs_run(jobs);
	auto_json json_t *vms = status < 0 ? NULL : stack_vms(project->name, names);
	status = vms ? stack_print_logs(vms, true) : FAILED;
	signals_release();
	if (!signals_interruption())
		return status;

	report("stopping; a second Ctrl-C leaves at once");
	if (vms)
		return stack_stop(vms, NULL, false);
	stop_started(project, names);
	signals_die_if_interrupted();
	return FAILED;
}

static int up(char **names)
{
	auto_project struct project project = { 0 };
	if (project_load(&project, names) < 0 || !client_open(VMFORK_OPEN_START_DAEMON))
		return FAILED;

	const char *name;
	json_t *service;
	json_object_foreach (project.services, name, service)
		if (get_image(name, service) < 0)
			return FAILED;

	auto_json json_t *vms = stack_vms(project.name, NULL), *jobs = allocated(json_object());
	if (!vms || deal_with_orphans(&project, vms) < 0)
		return FAILED;
	json_object_foreach (project.services, name, service)
		plan_service(jobs, &project, name, service, json_object_get(vms, name));
	if (!detach && !wait_healthy)
		return run_in_foreground(&project, names, jobs);
	if (jobs_run(jobs) < 0)
		return FAILED;
	return wait_healthy ? await_health(&project) : 0;
}

static const struct option options[] = {
	{ "detach", 'd', NULL, "Return once all have started", .flag = &detach },
	{ "wait", 0, NULL, "Return once all are healthy", .flag = &wait_healthy },
	{ "build", 0, NULL, "Build even the images that exist", .flag = &always_build },
	{ "pull", 0, "missing|always|never", "When to pull images", .text = &pull_policy },
	{ "force-recreate", 0, NULL, "Replace even the VMs that are up to date",
	  .flag = &force_recreate },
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
