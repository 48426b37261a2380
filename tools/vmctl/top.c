/* vmctl top */
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "table.h"

static int top(char **operands)
{
	auto_json json_t *result = client_ask_vm("vm.top", operands[0], NULL);
	const json_t *processes = json_object_get(result, "processes"), *process;
	if (!result)
		return FAILED;
	if (globals.json) {
		print_json(processes);
		return 0;
	}

	struct table table =
		table_new((const char *[]){ "UID", "PID", "PPID", "TIME", "CMD", NULL });
	size_t i;
	json_array_foreach (processes, i, process) {
		json_int_t seconds = json_integer_value(json_object_get(process, "cpu_ms")) / 1000;
		auto_free char *time = format_text("%02lld:%02lld:%02lld", seconds / 3600,
						   seconds / 60 % 60, seconds % 60);
		table_add_number(&table, json_object_get(process, "uid"));
		table_add_number(&table, json_object_get(process, "pid"));
		table_add_number(&table, json_object_get(process, "parent"));
		table_add(&table, time);
		table_add(&table, json_text(process, "command"));
	}
	table_finish(&table);
	return 0;
}

const struct command command_top = {
	.name = "top",
	.operands = "VM",
	.summary = "List a VM's processes",
	.min_operands = 1,
	.max_operands = 1,
	.run = top,
};
