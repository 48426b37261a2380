/* vmctl stats */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "table.h"

static bool no_stream;

static void print_table(const json_t *list)
{
	static const char *const sizes[] = { "memory_private", "memory_shared", "disk_private",
					     "disk_shared", "store_private" };
	struct table table = table_new((const char *[]){
		"ID", "NAME", "RAM", "CPU%", "CPU-TIME", "MEM-PRIVATE", "MEM-SHARED",
		"DISK-PRIVATE", "DISK-SHARED", "STORE-PRIVATE", NULL });
	size_t i;
	json_t *vm;
	json_array_foreach (list, i, vm) {
		auto_free char *percent =
			format_text("%.1f", json_number_value(json_object_get(vm, "cpu_percent")));
		auto_free char *seconds = format_text(
			"%.2fs", json_number_value(json_object_get(vm, "cpu_ms")) / 1000);
		table_add(&table, json_text(vm, "id"));
		table_add(&table, json_text(vm, "name"));
		table_add(&table, json_text(vm, "ram"));
		table_add(&table, percent);
		table_add(&table, seconds);
		for (size_t k = 0; k < ARRAY_SIZE(sizes); k++)
			table_add_size(&table, json_object_get(vm, sizes[k]));
	}
	table_finish(&table);
}

static int stats(char **operands)
{
	auto_json json_t *names = *operands ? allocated(json_array()) : NULL;
	for (; *operands; operands++)
		if (json_array_append_new(names, json_string(*operands)) < 0)
			return fail("no such VM: %s", *operands);

	auto_json json_t *list =
		client_list("vm.stats", allocated(json_pack("{sO*}", "vms", names)), "vms");
	if (!list)
		return FAILED;
	if (globals.json)
		print_json(list);
	else
		print_table(list);
	return 0;
}

/* Docker's spelling of what this always does. */
static const struct option options[] = {
	{ "no-stream", .flag = &no_stream },
	{ 0 },
};

const struct command command_stats = {
	.name = "stats",
	.operands = "[VM...]",
	.summary = "Show the CPU, memory and disk that VMs use",
	.max_operands = MANY,
	.options = options,
	.run = stats,
};
