/* vmctl volume and vmctl system df: what the store holds. */
#include "base/units.h"
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "table.h"

static bool quiet;

static char *full_name(const json_t *volume)
{
	const char *stack = json_text(volume, "stack");
	return format_text("%s%s%s", stack, *stack ? "/" : "", json_text(volume, "name"));
}

static int list(char **operands)
{
	(void)operands;
	auto_json json_t *volumes = client_list("volume.list", NULL, "volumes");
	if (!volumes)
		return FAILED;
	if (globals.json) {
		print_json(volumes);
		return 0;
	}

	size_t i;
	json_t *volume;
	json_array_foreach (volumes, i, volume) {
		auto_free char *name = full_name(volume);
		json_object_set_new(volume, "name", json_string(name));
	}
	if (quiet) {
		print_column(volumes, "name");
		return 0;
	}
	struct table table = table_new((const char *[]){ "NAME", "KIND", "USED BY", NULL });
	json_array_foreach (volumes, i, volume) {
		auto_free char *users = join_texts(json_object_get(volume, "vms"), ", ");
		table_add(&table, json_text(volume, "name"));
		table_add(&table,
			  json_is_true(json_object_get(volume, "block")) ? "disk" : "folder");
		table_add(&table, users);
	}
	table_finish(&table);
	return 0;
}

static int remove_one(struct vmfork_store *store, const char *volume)
{
	(void)store;
	auto_free char *stack = allocated(strdup(volume));
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	char *name = stack;

	strsep(&name, "/");
	if (params_set_text(params, "name", name ?: volume) < 0 ||
	    (name && params_set_text(params, "stack", stack) < 0) ||
	    client_call("volume.remove", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, volume);
	return 0;
}

static int df(char **operands)
{
	(void)operands;
	auto_outcome struct outcome outcome = { 0 };
	if (client_call("store.usage", NULL, &outcome) < 0)
		return FAILED;
	auto_json json_t *usage = outcome_json(&outcome);
	if (globals.json) {
		print_json(usage);
		return 0;
	}

	struct table table = table_new((const char *[]){ "TYPE", "TOTAL", "SIZE", NULL });
	size_t i;
	const json_t *kind;
	json_array_foreach (json_object_get(usage, "kinds"), i, kind) {
		table_add(&table, json_text(kind, "kind"));
		table_add_number(&table, json_object_get(kind, "count"));
		table_add_size(&table, json_object_get(kind, "bytes"));
	}
	table_finish(&table);
	printf("\nShared blocks count for each that has them. The store has %s free of %s.\n",
	       format_size((uint64_t)json_integer_value(json_object_get(usage, "free_bytes"))).text,
	       format_size((uint64_t)json_integer_value(json_object_get(usage, "total_bytes")))
		       .text);
	return 0;
}

static const struct option list_options[] = {
	{ "quiet", 'q', NULL, "Print only names", .flag = &quiet },
	{ 0 },
};

const struct command command_volume_ls = {
	.name = "volume ls",
	.summary = "List named volumes",
	.options = list_options,
	.run = list,
};

const struct command command_volume_rm = {
	.name = "volume rm",
	.operands = "[STACK/]NAME...",
	.summary = "Remove volumes that no VM has",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = remove_one,
};

const struct command command_system_df = {
	.name = "system df",
	.summary = "Show what takes up the store",
	.run = df,
};
