/* vmctl compose run: a service's VM once more, for one command. */
#include "base/util.h"
#include "command.h"
#include "definition.h"
#include "env.h"
#include "fetch.h"
#include "foreground.h"
#include "key.h"
#include "plan.h"
#include "process.h"
#include "service_keys.h"
#include "terminal.h"

static struct process_args process = { .interactive = true };
static struct image_options images;
static const char *vm_name, *entrypoint;
static bool auto_remove, no_dependencies, no_tty, service_ports;

static int add_texts(json_t *list, const char *const *texts)
{
	for (; texts && *texts; texts++)
		if (json_array_append_new(list, json_string(*texts)) < 0)
			return fail("\"%.*s\" is not UTF-8 text: convert it",
				    (int)strcspn(*texts, "="), *texts);
	return 0;
}

static int set_command(json_t *params, char **command)
{
	auto_env struct list env = { 0 };
	auto_json json_t *program = json_string(entrypoint);

	if (*command || entrypoint)
		json_object_del(params, "command");
	if (entrypoint) {
		json_object_del(params, "entrypoint");
		if (read_command(&(struct key){
			    .where = "--entrypoint", program, .run = params, "entrypoint" }) < 0)
			return FAILED;
	}
	if (env_collect(&process.env_files, &process.env, &env) < 0 ||
	    add_texts(field_of(params, "env", json_array), env.items) < 0 ||
	    (process.workdir && params_set_text(params, "workdir", process.workdir) < 0) ||
	    (process.user && params_set_text(params, "user", process.user) < 0))
		return FAILED;
	return *command ? add_texts(field_of(params, "command", json_array),
				    (const char *const *)command)
			: 0;
}

/* One that stayed would keep the service from having the volumes that are its disks. */
static bool borrow_disks(json_t *params)
{
	bool has_disk = false;
	json_t *mount;
	size_t i;

	json_array_foreach (json_object_get(params, "mounts"), i, mount)
		if (!strcmp(json_text(mount, "type"), "volume")) {
			json_object_set_new(mount, "copy_if_used", json_true());
			has_disk |= !json_object_get(mount, "shared");
		}
	return has_disk;
}

static json_t *make_params(const struct project *project, const char *name, char **command)
{
	const json_t *service = json_object_get(project->services, name);
	auto_json json_t *params = definition_params(project, name, service, service_ports);
	struct winsize size = terminal_size();
	auto_free char *usual = format_text("%.24s-%.24s-run-%06x", project->name, name,
					    (unsigned)now_ns() & 0xffffff);

	for (const char *const *key =
		     FIELDS("restart", "aliases", "addresses", service_ports ? NULL : "ports");
	     *key; key++)
		json_object_del(params, *key);
	json_object_update_new(
		params, json_pack("{si sb sb sb sb}", "replica", 0, "attach", !process.detach,
				  "stdin", process.interactive && !process.detach, "tty",
				  process.tty, "auto_remove", borrow_disks(params) || auto_remove));
	if (process.tty && size.ws_row && size.ws_col)
		json_object_update_new(
			params, json_pack("{si si}", "rows", size.ws_row, "cols", size.ws_col));
	if (params_set_text(params, "name", vm_name ?: usual) < 0 ||
	    set_command(params, command) < 0 || definition_make_folders(params) < 0)
		return NULL;
	return take_ptr(params);
}

static int start_dependencies(struct project *project, char *name)
{
	auto_plan struct plan plan = { project, (char *[]){ name, NULL } };
	const char *other;
	json_t *service;

	if (project_load(project, plan.names) < 0 || project_get_images(project, &images) < 0 ||
	    plan_begin(&plan) < 0)
		return FAILED;
	json_object_foreach (project->services, other, service)
		if (strcmp(other, name) && plan_service(&plan, other) < 0)
			return FAILED;
	plan_dependencies(&plan, name, json_object_get(project->services, name));
	return plan_run(&plan);
}

static int run(char **operands)
{
	auto_project struct project project = { .has_no_dependencies = no_dependencies };
	char **command = operands + 1 + (operands[1] && !strcmp(operands[1], "--"));

	process.tty |= !no_tty && !process.detach && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	auto_json json_t *params = start_dependencies(&project, operands[0]) < 0
					   ? NULL
					   : make_params(&project, operands[0], command);
	if (!params || (!process.detach && signals_catch() < 0))
		return FAILED;

	auto_outcome struct outcome outcome = { 0 };
	if (client_call("vm.run", params, &outcome) < 0)
		return vmfork_error_exit_status(outcome.error);
	auto_free char *id = allocated(strdup(vmfork_result_string(outcome.result, "id") ?: ""));
	if (!process.detach)
		return foreground_command(client_open(0), id, &outcome, process.interactive,
					  process.tty);
	outcome_print(&outcome, id);
	return 0;
}

static const struct option options[] = {
	PROCESS_OPTIONS(process),
	{ "no-TTY", 'T', NULL, "Give it no terminal, though vmctl has one", .flag = &no_tty },
	{ "no-tty", .flag = &no_tty },
	{ "rm", 0, NULL, "Remove the VM when it stops", .flag = &auto_remove },
	{ "name", 0, "NAME", "Name the VM", .text = &vm_name },
	{ "entrypoint", 0, "COMMAND", "Instead of the service's", .text = &entrypoint },
	{ "service-ports", 'P', NULL, "Publish the service's ports", .flag = &service_ports },
	{ "no-deps", 0, NULL, "Leave what it depends on alone", .flag = &no_dependencies },
	{ "build", 0, NULL, "Build even the images that exist", .flag = &images.always_build },
	{ 0 },
};

const struct command command_compose_run = {
	.name = "compose run",
	.operands = "SERVICE [COMMAND...]",
	.summary = "Run a command in a new VM of a service",
	.min_operands = 1,
	.max_operands = MANY,
	.options = options,
	.group_options = project_options,
	.runs_guest_command = true,
	.run = run,
};
