/* vmctl snapshot, snapshots, rmsnapshot and rollback */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "table.h"

static bool quiet;

static int snapshot(char **operands)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;

	struct vmfork_snapshot_options options = {
		.size = sizeof(options),
		.flags = globals.require_reflink ? VMFORK_SNAPSHOT_REQUIRE_REFLINK : 0,
	};
	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome, vmfork_snapshot(store, operands[0], operands[1], &options,
						    &outcome.result, &outcome.error)) < 0)
		return FAILED;
	outcome_print(&outcome, operands[1]);
	return 0;
}

static void print_table(const json_t *list)
{
	struct table table = table_new(
		(const char *[]){ "NAME", "VM", "CPUS", "MEMORY", "DISK", "CREATED", NULL });
	size_t i;
	json_t *item;
	json_array_foreach (list, i, item) {
		table_add(&table, json_text(item, "name"));
		table_add(&table, json_text(item, "vm_name"));
		table_add_number(&table, json_object_get(item, "cpus"));
		table_add_size(&table, json_object_get(item, "memory"));
		table_add_size(&table, json_object_get(item, "disk_size"));
		table_add(&table, json_text(item, "created"));
		if (*json_text(item, "error"))
			report("warning: %s", json_text(item, "error"));
	}
	table_finish(&table);
}

static int snapshots(char **operands)
{
	(void)operands;
	auto_json json_t *list = client_list("snapshot.list", NULL, "snapshots");
	if (!list)
		return FAILED;

	if (globals.json)
		print_json(list);
	else if (quiet)
		print_column(list, "name");
	else
		print_table(list);
	return 0;
}

static int rmsnapshot(struct vmfork_store *store, const char *name)
{
	(void)store;
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	if (params_set_text(params, "name", name) < 0 ||
	    client_call("snapshot.remove", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, name);
	return 0;
}

static int rollback(char **operands)
{
	auto_json json_t *params =
		allocated(json_pack("{sb}", "require_reflink", globals.require_reflink));
	auto_outcome struct outcome outcome = { 0 };
	if (params_set_text(params, "vm", operands[0]) < 0 ||
	    params_set_text(params, "snapshot", operands[1]) < 0 ||
	    client_call("vm.rollback", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, operands[0]);
	return 0;
}

const struct command command_snapshot = {
	.name = "snapshot",
	.operands = "VM NAME",
	.summary = "Save a VM's memory and disk under a name",
	.min_operands = 2,
	.max_operands = 2,
	.run = snapshot,
};

static const struct option snapshots_options[] = {
	{ "quiet", 'q', NULL, "Print only names", .flag = &quiet },
	{ 0 },
};

const struct command command_snapshots = {
	.name = "snapshots",
	.summary = "List snapshots",
	.options = snapshots_options,
	.run = snapshots,
};

const struct command command_rmsnapshot = {
	.name = "rmsnapshot",
	.operands = "SNAPSHOT...",
	.summary = "Remove snapshots",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = rmsnapshot,
};

const struct command command_rollback = {
	.name = "rollback",
	.operands = "VM SNAPSHOT",
	.summary = "Return a VM to a snapshot",
	.min_operands = 2,
	.max_operands = 2,
	.run = rollback,
};
