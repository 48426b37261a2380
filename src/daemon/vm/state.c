#include "daemon/vm/state.h"

#define TO(state) (1U << VM_##state)
#define TO_END (TO(STOPPED) | TO(FAILED))
#define FROM_ANY (TO(STARTING) | TO(REMOVING))
#define FROM_LIVE (FROM_ANY | TO(RUNNING) | TO(PAUSED) | TO(HIBERNATING) | TO(STOPPING))
#define FROM_HIBERNATED (FROM_ANY | TO(WAKING) | TO(STOPPING))

/* clang-format off */
static const struct {
	const char *name;
	unsigned next;
} table[VM_STATES] = {
	[VM_RUNNING]           = { "running",     FROM_LIVE | TO(AWAITING_ROOM) },
	[VM_PAUSED]            = { "paused",      FROM_LIVE },
	[VM_AWAITING_ROOM]     = { "paused",      FROM_LIVE },
	[VM_HIBERNATED]        = { "hibernated",  FROM_HIBERNATED },
	[VM_HIBERNATED_PAUSED] = { "hibernated",  FROM_HIBERNATED },
	[VM_STOPPED]           = { "stopped",     FROM_ANY },
	[VM_FAILED]            = { "failed",      FROM_ANY },
	[VM_NEW]               = { "paused" },
	/* The child of a VM that has ended starts out ended. */
	[VM_STARTING]          = { "starting",    TO(RUNNING) | TO(PAUSED) | TO_END },
	[VM_HIBERNATING]       = { "hibernating", TO(HIBERNATED) | TO(HIBERNATED_PAUSED) },
	[VM_WAKING]            = { "waking",      TO(RUNNING) },
	/* A stop resumes a paused guest to shut it down, and may then be cancelled. */
	[VM_STOPPING]          = { "stopping",    TO_END | TO(RUNNING) },
	[VM_REMOVING]          = { "removing",    TO(REMOVED) },
	[VM_REMOVED]           = { "removed" },
};
/* clang-format on */

const char *vm_state_name(enum vm_state state)
{
	return table[state].name;
}

/* Besides the table: a VM may stay in, or fall back to, its last steady state. */
bool vm_state_allows(enum vm_state from, enum vm_state steady, enum vm_state to)
{
	if (from == VM_REMOVED)
		return false;
	return to == (steady == VM_NEW ? VM_REMOVED : steady) || table[from].next & 1U << to;
}
