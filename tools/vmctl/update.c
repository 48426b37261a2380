/* vmctl update */
#include "client.h"
#include "command.h"

static const char *ram;

static const struct option options[] = {
	{ "ram", 0, "own|borrowed", "Move its RAM to a file of its own, or freeze it",
	  .text = &ram },
	{ 0 },
};

static int update(struct vmfork_store *store, const char *vm)
{
	(void)store;
	if (!ram)
		return fail("nothing to change in %s: give --ram", vm);

	auto_json json_t *params =
		allocated(json_pack("{sb}", "require_reflink", globals.require_reflink));
	auto_outcome struct outcome outcome = { 0 };
	if (params_set_text(params, "ram", ram) < 0 ||
	    client_call_vm("vm.update", vm, json_incref(params), &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, vm);
	return 0;
}

const struct command command_update = {
	.name = "update",
	.operands = "VM...",
	.summary = "Change running or paused VMs",
	.min_operands = 1,
	.max_operands = MANY,
	.options = options,
	.run_each = update,
};
