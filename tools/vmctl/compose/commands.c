/* The subcommands of vmctl compose that act on the VMs that a stack has, and need no file. */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "cp.h"
#include "exec.h"
#include "network.h"
#include "stack.h"

static uint64_t timeout_ms = NOT_GIVEN, replica = 1;
static bool remove_volumes, remove_orphans, no_tty, share_volumes;
static const char *ram;
static struct exec_args exec_args = { .process.interactive = true };

static int stop_all(json_t *vms, bool remove)
{
	return vms ? stack_stop(vms, timeout_ms == NOT_GIVEN ? NULL : &timeout_ms, remove) : FAILED;
}

static json_t *find_services(char **names)
{
	auto_json json_t *vms = stack_find(names);
	return vms ? stack_select(vms, NULL, false) : NULL;
}

static int stop(char **names)
{
	auto_json json_t *vms = find_services(names);
	return stop_all(vms, false);
}

static int start(char **names)
{
	auto_json json_t *vms = find_services(names);
	return vms ? stack_start(vms) : FAILED;
}

static int restart(char **names)
{
	return stop(names) < 0 ? FAILED : start(names);
}

static int down(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms =
		project_identify(&project) < 0 ? NULL : stack_vms(project.name, operands);
	if (stop_all(vms, true) < 0)
		return FAILED;

	auto_json json_t *params = allocated(json_pack("{ss}", "stack", project.name));
	auto_outcome struct outcome outcome = { 0 };
	return remove_volumes ? client_call("stack.remove_volumes", params, &outcome) : 0;
}

static int exec(char **operands)
{
	auto_json json_t *vm = stack_find_one(operands[0], replica);
	struct process_args *process = &exec_args.process;
	process->tty |=
		!no_tty && !process->detach && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	return vm ? exec_in(json_text(vm, "id"), operands + 1, &exec_args) : FAILED;
}

/* As in Docker, every replica gets a copy, and the first gives one. */
static int cp(char **operands)
{
	struct copy copy;
	if (copy_parse(&copy, operands) < 0)
		return FAILED;
	auto_json json_t *vms = find_services((char *[]){ operands[copy.is_inward], NULL });
	const char *key;
	const json_t *vm;

	json_object_foreach (vms, key, vm) {
		copy.vm = json_text(vm, "name");
		int status = copy_run(&copy);
		if (status < 0 || !copy.is_inward || !strcmp(copy.host, "-"))
			return status;
	}
	return vms ? 0 : FAILED;
}

static int fork_stack(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *params =
		allocated(json_pack("{sb sb}", "require_reflink", globals.require_reflink,
				    "share_volumes", share_volumes));
	auto_outcome struct outcome outcome = { 0 };
	if (project_identify(&project) < 0 || params_set_text(params, "stack", project.name) < 0 ||
	    params_set_text(params, "name", operands[0]) < 0 ||
	    (ram && params_set_text(params, "ram", ram) < 0) ||
	    client_call("stack.fork", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, operands[0]);
	return 0;
}

static int promote(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	if (project_identify(&project) < 0 || params_set_text(params, "over", project.name) < 0 ||
	    params_set_text(params, "stack", operands[0]) < 0 ||
	    client_call("stack.promote", params, &outcome) < 0)
		return FAILED;
	report("the old %s is now %s", project.name, vmfork_result_string(outcome.result, "old"));
	outcome_print(&outcome, project.name);
	return 0;
}

/* clang-format off */
#define TIMEOUT_OPTION \
	{ "timeout", 't', "DURATION", "Instead of stop_grace_period", .duration = &timeout_ms }
/* clang-format on */

static const struct option stop_options[] = {
	TIMEOUT_OPTION,
	{ 0 },
};

static const struct option down_options[] = {
	TIMEOUT_OPTION,
	{ "volumes", 'v', NULL, "Remove the named volumes too", .flag = &remove_volumes },
	/* They always are. */
	{ "remove-orphans", .flag = &remove_orphans },
	{ 0 },
};

static const struct option exec_options[] = {
	PROCESS_OPTIONS(exec_args.process),
	{ "no-TTY", 'T', NULL, "Give it no terminal, though vmctl has one", .flag = &no_tty },
	{ "no-tty", .flag = &no_tty },
	INDEX_OPTION(replica),
	{ 0 },
};

static const struct option fork_options[] = {
	{ "ram", 0, "auto|own|borrowed", "How the new VMs' RAM is kept (auto)", .text = &ram },
	{ "share-volumes", 0, NULL, "Let it write the host's folders, not copies",
	  .flag = &share_volumes },
	{ 0 },
};

const struct command command_compose_down = {
	.name = "compose down",
	.summary = "Stop and remove a stack's VMs, and keep its named volumes",
	.options = down_options,
	.group_options = project_options,
	.run = down,
};

const struct command command_compose_stop = {
	.name = "compose stop",
	.operands = "[SERVICE...]",
	.summary = "Stop a stack's VMs, and keep their disks",
	.max_operands = MANY,
	.options = stop_options,
	.group_options = project_options,
	.run = stop,
};

const struct command command_compose_exec = {
	.name = "compose exec",
	.operands = "SERVICE [--] COMMAND...",
	.summary = "Run a command in a service's VM",
	.min_operands = 2,
	.max_operands = MANY,
	.options = exec_options,
	.group_options = project_options,
	.runs_guest_command = true,
	.run = exec,
};

const struct command command_compose_fork = {
	.name = "compose fork",
	.operands = "NEW",
	.summary = "Branch a whole stack at one instant, as the project NEW",
	.min_operands = 1,
	.max_operands = 1,
	.options = fork_options,
	.group_options = project_options,
	.run = fork_stack,
};

const struct command command_compose_start = {
	.name = "compose start",
	.operands = "[SERVICE...]",
	.summary = "Boot a stack's stopped VMs",
	.max_operands = MANY,
	.group_options = project_options,
	.run = start,
};

const struct command command_compose_restart = {
	.name = "compose restart",
	.operands = "[SERVICE...]",
	.summary = "Stop a stack's VMs, and boot them again",
	.max_operands = MANY,
	.options = stop_options,
	.group_options = project_options,
	.run = restart,
};

const struct command command_compose_cp = {
	.name = "compose cp",
	.operands = "[SERVICE:]SOURCE [SERVICE:]DESTINATION",
	.summary = "Copy a file or a tree into or out of a service",
	.min_operands = 2,
	.max_operands = 2,
	.options = cp_options,
	.group_options = project_options,
	.run = cp,
};

const struct command command_compose_promote = {
	.name = "compose promote",
	.operands = "BRANCH",
	.summary = "Give a fork this stack's name and ports, and hibernate this one",
	.min_operands = 1,
	.max_operands = 1,
	.group_options = project_options,
	.run = promote,
};
