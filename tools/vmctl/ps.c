/* vmctl ps, tree and inspect */
#include <string.h>

#include "base/util.h"
#include "client.h"
#include "command.h"
#include "filter.h"
#include "table.h"
#include "template.h"

#define COMMAND_BYTES 40

static bool all, quiet;
static struct list filters;
static const char *template;

/* With those that are still being made. */
static json_t *list_every_vm(void)
{
	auto_outcome struct outcome outcome = { 0 };
	auto_json json_t *params = allocated(json_pack("{sb}", "all", true));
	if (client_call("vm.list", params, &outcome) < 0)
		return NULL;

	auto_json json_t *result = outcome_json(&outcome);
	json_t *vms = allocated(json_array());
	json_array_extend(vms, json_object_get(result, "vms"));
	json_array_extend(vms, json_object_get(result, "starting"));
	return vms;
}

static json_t *find_parent(const json_t *vms, const json_t *vm)
{
	size_t i;
	json_t *other;
	json_array_foreach (vms, i, other)
		if (!strcmp(json_text(other, "id"), json_text(vm, "parent")))
			return other;
	return NULL;
}

static void add_command(struct table *table, const json_t *command)
{
	char text[COMMAND_BYTES + sizeof("...")] = "";
	size_t length = 0;
	for (size_t i = 0; i < json_array_size(command) && length <= COMMAND_BYTES; i++) {
		const char *word = json_string_value(json_array_get(command, i));
		length += (size_t)snprintf(text + length, sizeof(text) - length, "%s%s",
					   i ? " " : "", word ? word : "");
	}
	if (length > COMMAND_BYTES) {
		/* Cut between characters, not inside one. */
		for (length = COMMAND_BYTES; length && (text[length] & 0xc0) == 0x80;)
			length--;
		memcpy(text + length, "...", sizeof("..."));
	}
	table_add(table, text);
}

/* The first, as HOST->GUEST. `vmctl port` has the rest. */
static void add_ports(struct table *table, const json_t *ports)
{
	const json_t *first = json_array_get(ports, 0);
	auto_free char *text = format_text(
		"%lld->%lld/%s%s", json_integer_value(json_object_get(first, "host")),
		json_integer_value(json_object_get(first, "guest")), json_text(first, "protocol"),
		json_array_size(ports) > 1 ? ", ..." : "");
	table_add(table, first ? text : "");
}

static void print_table(const json_t *shown, const json_t *vms)
{
	struct table table =
		table_new((const char *[]){ "ID", "NAME", "STATE", "CPUS", "MEMORY", "IP", "PORTS",
					    "PARENT", "CREATED", "IMAGE", "COMMAND", NULL });
	size_t i;
	json_t *vm;
	json_array_foreach (shown, i, vm) {
		const json_t *parent = find_parent(vms, vm);
		table_add(&table, json_text(vm, "id"));
		table_add(&table, json_text(vm, "name"));
		table_add_state(&table, vm);
		table_add_number(&table, json_object_get(vm, "cpus"));
		table_add_size(&table, json_object_get(vm, "memory"));
		table_add(&table, json_text(vm, "ip"));
		add_ports(&table, json_object_get(vm, "ports"));
		table_add(&table, parent ? json_text(parent, "name") : json_text(vm, "parent"));
		table_add(&table, json_text(vm, "created"));
		table_add(&table, json_text(vm, "image"));
		add_command(&table, json_object_get(vm, "command"));
	}
	table_finish(&table);
}

static int ps(char **operands)
{
	(void)operands;
	if (filters_check(&filters) < 0)
		return FAILED;
	/* Every VM, because the parent of one that is shown may have stopped. */
	auto_json json_t *vms = list_every_vm();
	if (!vms)
		return FAILED;

	bool any_state = all || filters_choose_state(&filters);
	auto_json json_t *shown = allocated(json_array());
	size_t i;
	json_t *vm;
	json_array_foreach (vms, i, vm)
		if ((any_state || !vm_has_ended(vm)) && filters_match(&filters, vm, vms))
			json_array_append(shown, vm);

	if (template && strcmp(template, "table"))
		return template_print(template, shown);
	if (globals.json)
		print_json(shown);
	else if (quiet)
		print_column(shown, "id");
	else
		print_table(shown, vms);
	return 0;
}

/* Gives each VM its "children", and returns the roots. */
static json_t *make_forest(const json_t *vms)
{
	json_t *roots = allocated(json_array());
	size_t i;
	json_t *vm;
	json_array_foreach (vms, i, vm)
		json_object_set_new(vm, "children", allocated(json_array()));
	json_array_foreach (vms, i, vm) {
		const json_t *parent = find_parent(vms, vm);
		json_array_append(parent ? json_object_get(parent, "children") : roots, vm);
	}
	return roots;
}

/* `indent` is NULL for the roots. */
static void add_branches(struct table *table, const json_t *vms, const char *indent)
{
	size_t i;
	json_t *vm;
	json_array_foreach (vms, i, vm) {
		bool last = i + 1 == json_array_size(vms);
		auto_free char *branch = format_text("%s%s%s", indent ? indent : "",
						     !indent ? ""
						     : last  ? "└─ "
							     : "├─ ",
						     json_text(vm, "name"));
		auto_free char *deeper = format_text("%s%s", indent ? indent : "",
						     !indent ? ""
						     : last  ? "   "
							     : "│  ");
		table_add(table, branch);
		table_add(table, json_text(vm, "id"));
		table_add(table, json_text(vm, "state"));
		add_branches(table, json_object_get(vm, "children"), deeper);
	}
}

static int tree(char **operands)
{
	(void)operands;
	auto_json json_t *vms = list_every_vm();
	if (!vms)
		return FAILED;

	auto_json json_t *roots = make_forest(vms);
	if (globals.json) {
		print_json(roots);
		return 0;
	}
	struct table table = table_new((const char *[]){ "NAME", "ID", "STATE", NULL });
	add_branches(&table, roots, NULL);
	table_finish(&table);
	return 0;
}

static int inspect(struct vmfork_store *store, const char *name)
{
	(void)store;
	auto_json json_t *vm = client_ask_vm("vm.inspect", name, NULL);
	auto_json json_t *one = vm ? allocated(json_pack("[O]", vm)) : NULL;
	if (vm && template)
		return template_print(template, one);
	if (vm)
		print_json(vm);
	return vm ? 0 : FAILED;
}

static const struct option inspect_options[] = {
	{ "format", 'f', "TEMPLATE", "Print fields, as in '{{.name}} {{.ip}}'", .text = &template },
	{ 0 },
};

static const struct option ps_options[] = {
	{ "all", 'a', NULL, "Include stopped and failed VMs", .flag = &all },
	{ "quiet", 'q', NULL, "Print only ids", .flag = &quiet },
	{ "filter", 'f', "KEY=VALUE",
	  "name=REGEX, id=PREFIX, state=STATE, parent=VM or label=K[=V]", .list = &filters },
	{ "format", 0, "TEMPLATE", "Print fields, as in 'table {{.name}}\\t{{.ip}}'",
	  .text = &template },
	{ 0 },
};

const struct command command_ps = {
	.name = "ps",
	.summary = "List VMs",
	.options = ps_options,
	.run = ps,
};

const struct command command_tree = {
	.name = "tree",
	.summary = "Show which VM was forked from which",
	.run = tree,
};

const struct command command_inspect = {
	.name = "inspect",
	.operands = "VM...",
	.summary = "Describe VMs in JSON",
	.min_operands = 1,
	.max_operands = MANY,
	.options = inspect_options,
	.run_each = inspect,
};
