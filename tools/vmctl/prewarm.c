/* vmctl prewarm */
#include "client.h"
#include "command.h"

static uint64_t count = 1;

static const struct option options[] = {
	{ "count", 'n', "N", "Make ready for N clones (1); 0 lets them go", .count = &count,
	  .zero_lifts = true },
	{ 0 },
};

static int prewarm(char **operands)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	auto_outcome struct outcome outcome = { 0 };
	if (!store ||
	    outcome_check(&outcome, vmfork_prewarm(store, operands[0],
						   count == VMFORK_DEFAULT_LIMIT ? 0 : count,
						   &outcome.result, &outcome.error)) < 0)
		return FAILED;
	outcome_print(&outcome, operands[0]);
	return 0;
}

const struct command command_prewarm = {
	.name = "prewarm",
	.operands = "VM|SNAPSHOT",
	.summary = "Start VMMs and networks ahead, for the next clones of a VM or a snapshot",
	.min_operands = 1,
	.max_operands = 1,
	.options = options,
	.run = prewarm,
};
