/* vmctl diff, promote and rename: comparing a branch, and keeping it. */
#include "base/util.h"
#include "client.h"
#include "command.h"

/* The second operand, if there is one, is the parameter `key`. */
static json_t *ask(const char *method, char **operands, const char *key)
{
	auto_json json_t *more = allocated(json_object());
	if (operands[1] && params_set_text(more, key, operands[1]) < 0)
		return NULL;
	return client_ask_vm(method, operands[0], take_ptr(more));
}

static int diff(char **operands)
{
	auto_json json_t *result = ask("vm.diff", operands, "other");
	const json_t *changes = json_object_get(result, "changes"), *change;
	if (result && globals.json)
		print_json(changes);
	for (size_t i = 0; !globals.json && (change = json_array_get(changes, i)); i++) {
		auto_free char *path = printable(json_text(change, "path"), NULL);
		printf("%s %s\n", json_text(change, "kind"), path);
	}
	return result ? 0 : FAILED;
}

static int print_name(const json_t *result)
{
	if (result && globals.json)
		print_json(result);
	else if (result)
		puts(json_text(result, "name"));
	return result ? 0 : FAILED;
}

static int promote(char **operands)
{
	auto_json json_t *result = ask("vm.promote", operands, "over");
	if (result && !globals.json)
		report("the old %s is now %s", json_text(result, "name"), json_text(result, "old"));
	return print_name(result);
}

static int rename_vm(char **operands)
{
	auto_json json_t *result = ask("vm.rename", operands, "name");
	return print_name(result);
}

const struct command command_diff = {
	.name = "diff",
	.operands = "VM [VM]",
	.summary = "List the files that have changed since a fork, or differ from another VM's",
	.min_operands = 1,
	.max_operands = 2,
	.run = diff,
};

const struct command command_promote = {
	.name = "promote",
	.operands = "VM [VM]",
	.summary =
		"Give a branch the name and ports of its parent, or another VM, which hibernates",
	.min_operands = 1,
	.max_operands = 2,
	.run = promote,
};

const struct command command_rename = {
	.name = "rename",
	.operands = "VM NAME",
	.summary = "Give a VM another name",
	.min_operands = 2,
	.max_operands = 2,
	.run = rename_vm,
};
