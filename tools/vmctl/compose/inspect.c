/* The subcommands of vmctl compose that only look. */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "key.h"
#include "log_options.h"
#include "stack.h"
#include "table.h"
#include "template.h"

static bool all, quiet;
static const char *template, *protocol = "tcp";
static uint64_t replica = 1;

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
	auto_json json_t *vms = stack_find(names), *shown = allocated(json_array());
	if (!vms)
		return FAILED;

	const char *name;
	json_t *vm;
	json_object_foreach (vms, name, vm)
		if (all || !vm_has_ended(vm))
			json_array_append(shown, vm);
	if (template && strcmp(template, "table"))
		return template_print(template, shown);
	if (globals.json)
		print_json(shown);
	else if (quiet)
		print_column(shown, "id");
	else
		print_table(shown);
	return 0;
}

static int ls(char **operands)
{
	(void)operands;
	auto_json json_t *vms =
		client_list("vm.list", allocated(json_pack("{sb}", "all", all)), "vms");
	auto_json json_t *by_name = allocated(json_object()), *stacks = allocated(json_array());
	const char *name;
	json_t *each;
	size_t i;

	json_array_foreach (vms, i, each)
		if (*json_text(each, "stack"))
			json_array_append(field_of(by_name, json_text(each, "stack"), json_array),
					  each);
	json_object_foreach (by_name, name, each) {
		json_int_t running = 0;
		for (i = 0; i < json_array_size(each); i++)
			running += !strcmp(json_text(json_array_get(each, i), "state"), "running");
		json_array_append_new(stacks, json_pack("{ss sI sI}", "name", name, "vms",
							(json_int_t)json_array_size(each),
							"running", running));
	}
	if (!vms || !globals.json)
		return vms ? template_print(quiet ? "{{.name}}"
						  : "table {{.name}}\t{{.vms}}\t{{.running}}",
					    stacks)
			   : FAILED;
	print_json(stacks);
	return 0;
}

static int port(char **operands)
{
	auto_json json_t *vm = stack_find_one(operands[0], replica);
	auto_free char *id = allocated(strdup(json_text(vm, "name")));
	auto_free char *guest = format_text("%s/%s", operands[1], protocol);
	return vm ? command_port.run(
			    (char *[]){ id, strchr(operands[1], '/') ? operands[1] : guest, NULL })
		  : FAILED;
}

static int logs(char **names)
{
	auto_json json_t *params = log_params(), *found = params ? stack_find(names) : NULL;
	auto_json json_t *vms = stack_select(found, NULL, false);
	return found ? stack_print_logs(vms, params) : FAILED;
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

static const struct option ps_options[] = {
	{ "all", 'a', NULL, "Include those that have stopped", .flag = &all },
	{ "quiet", 'q', NULL, "Print only ids", .flag = &quiet },
	{ "format", 0, "TEMPLATE", "Print fields, as `vmctl ps` does", .text = &template },
	{ 0 },
};

static const struct option ls_options[] = {
	{ "all", 'a', NULL, "Include those that have stopped", .flag = &all },
	{ "quiet", 'q', NULL, "Print only names", .flag = &quiet },
	{ 0 },
};

static const struct option port_options[] = {
	{ "protocol", 0, "tcp|udp", "The port's protocol (tcp)", .text = &protocol },
	INDEX_OPTION(replica),
	{ 0 },
};

static const struct option config_options[] = {
	{ "quiet", 'q', NULL, "Only check", .flag = &quiet },
	{ 0 },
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
	.options = log_options,
	.group_options = project_options,
	.run = logs,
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

const struct command command_compose_ls = {
	.name = "compose ls",
	.summary = "List stacks",
	.options = ls_options,
	.group_options = project_options,
	.run = ls,
};

const struct command command_compose_port = {
	.name = "compose port",
	.operands = "SERVICE GUEST",
	.summary = "Show where on the host a service's port is published",
	.min_operands = 2,
	.max_operands = 2,
	.options = port_options,
	.group_options = project_options,
	.run = port,
};
