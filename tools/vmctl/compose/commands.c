/* The subcommands of vmctl compose, but for up. */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "exec.h"
#include "network.h"
#include "project.h"
#include "stack.h"
#include "table.h"

static uint64_t timeout_ms = NOT_GIVEN;
static bool remove_volumes, remove_orphans, all, quiet, follow, no_tty;
static const char *ram;
static struct exec_args exec_args = { .process.interactive = true };

static json_t *find_vms(struct project *project, char **names)
{
	return project_identify(project) < 0 ? NULL : stack_vms(project->name, names);
}

static int stop(char **names)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms = find_vms(&project, names);
	return vms ? stack_stop(vms, timeout_ms == NOT_GIVEN ? NULL : &timeout_ms, false) : FAILED;
}

static int down(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms = find_vms(&project, operands);
	if (!vms || stack_stop(vms, timeout_ms == NOT_GIVEN ? NULL : &timeout_ms, true) < 0)
		return FAILED;

	auto_json json_t *params = allocated(json_pack("{ss}", "stack", project.name));
	auto_outcome struct outcome outcome = { 0 };
	return remove_volumes ? client_call("stack.remove_volumes", params, &outcome) : 0;
}

static void add_ports(struct table *table, const json_t *ports)
{
	auto_free char *text = allocated(strdup(""));
	size_t i;
	const json_t *port;
	json_array_foreach (ports, i, port) {
		auto_free char *start = text;
		text = format_text("%s%s%s:%lld->%lld/%s", start, i ? ", " : "",
				   json_text(port, "ip"),
				   json_integer_value(json_object_get(port, "host")),
				   json_integer_value(json_object_get(port, "guest")),
				   json_text(port, "protocol"));
	}
	table_add(table, text);
}

static void print_table(const json_t *vms)
{
	struct table table =
		table_new((const char *[]){ "NAME", "SERVICE", "IMAGE", "STATE", "PORTS", NULL });
	size_t i;
	const json_t *vm;
	json_array_foreach (vms, i, vm) {
		table_add(&table, json_text(vm, "name"));
		table_add(&table, json_text(vm, "service"));
		table_add(&table, json_text(vm, "image"));
		table_add_state(&table, vm);
		add_ports(&table, json_object_get(vm, "ports"));
	}
	table_finish(&table);
}

static int ps(char **names)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms = find_vms(&project, names), *shown = allocated(json_array());
	if (!vms)
		return FAILED;

	const char *name;
	json_t *vm;
	json_object_foreach (vms, name, vm)
		if (all || !vm_has_ended(vm))
			json_array_append(shown, vm);
	if (globals.json)
		print_json(shown);
	else if (quiet)
		print_column(shown, "id");
	else
		print_table(shown);
	return 0;
}

static int logs(char **names)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms = find_vms(&project, names);
	return vms ? stack_print_logs(vms, follow) : FAILED;
}

static int exec(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *vms = find_vms(&project, (char *[]){ operands[0], NULL });
	if (!vms)
		return FAILED;

	struct process_args *process = &exec_args.process;
	process->tty |=
		!no_tty && !process->detach && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	return exec_in(json_text(json_object_get(vms, operands[0]), "id"), operands + 1,
		       &exec_args);
}

static int fork_stack(char **operands)
{
	auto_project struct project project = { 0 };
	auto_json json_t *params =
		allocated(json_pack("{sb}", "require_reflink", globals.require_reflink));
	auto_outcome struct outcome outcome = { 0 };
	if (project_identify(&project) < 0 || params_set_text(params, "stack", project.name) < 0 ||
	    params_set_text(params, "name", operands[0]) < 0 ||
	    (ram && params_set_text(params, "ram", ram) < 0) ||
	    client_call("stack.fork", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, operands[0]);
	return 0;
}

static int config(char **names)
{
	auto_project struct project project = { 0 };
	if (project_load(&project, names) < 0)
		return FAILED;
	auto_json json_t *result =
		allocated(json_pack("{ss sO}", "name", project.name, "services", project.services));
	if (!quiet)
		print_json(result);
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

static const struct option ps_options[] = {
	{ "all", 'a', NULL, "Include those that have stopped", .flag = &all },
	{ "quiet", 'q', NULL, "Print only ids", .flag = &quiet },
	{ 0 },
};

static const struct option logs_options[] = {
	{ "follow", 'f', NULL, "Go on until they stop", .flag = &follow },
	{ 0 },
};

static const struct option exec_options[] = {
	PROCESS_OPTIONS(exec_args.process),
	{ "no-TTY", 'T', NULL, "Give it no terminal, though vmctl has one", .flag = &no_tty },
	{ "no-tty", .flag = &no_tty },
	{ 0 },
};

static const struct option fork_options[] = {
	{ "ram", 0, "auto|own|borrowed", "How the new VMs' RAM is kept (auto)", .text = &ram },
	{ 0 },
};

static const struct option config_options[] = {
	{ "quiet", 'q', NULL, "Only check", .flag = &quiet },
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
	.summary = "Stop a stack's VMs, for `up` to start again",
	.max_operands = MANY,
	.options = stop_options,
	.group_options = project_options,
	.run = stop,
};

const struct command command_compose_ps = {
	.name = "compose ps",
	.operands = "[SERVICE...]",
	.summary = "List a stack's VMs",
	.max_operands = MANY,
	.options = ps_options,
	.group_options = project_options,
	.run = ps,
};

const struct command command_compose_logs = {
	.name = "compose logs",
	.operands = "[SERVICE...]",
	.summary = "Print the services' output",
	.max_operands = MANY,
	.options = logs_options,
	.group_options = project_options,
	.run = logs,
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

const struct command command_compose_config = {
	.name = "compose config",
	.operands = "[SERVICE...]",
	.summary = "Show, in JSON, what a Compose file comes to",
	.max_operands = MANY,
	.options = config_options,
	.group_options = project_options,
	.run = config,
};
