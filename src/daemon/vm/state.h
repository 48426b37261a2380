/* The states of a VM, and the table of the transitions between them. */
#pragma once

#include <stdbool.h>

enum vm_state {
	/* A VM that no operation has acquired is in one of the steady states. */
	VM_RUNNING,
	VM_PAUSED,
	VM_AWAITING_ROOM, /* Paused by the daemon, because the store is full. */
	VM_HIBERNATED,
	VM_HIBERNATED_PAUSED, /* Hibernated while paused, so a packet does not wake it. */
	VM_STOPPED,
	VM_FAILED,
	VM_NEW, /* Stands for the steady state of a VM that has had none yet. */

	/* An operation leaves a passing state before it releases the VM. */
	VM_STARTING, /* Being booted, cloned or rolled back, or taking its identity. */
	VM_HIBERNATING,
	VM_WAKING,
	VM_STOPPING,
	VM_REMOVING,

	VM_REMOVED,
	VM_STATES
};

/* For a steady state, the `state` that clients see; for a passing one, the `transition`. */
const char *vm_state_name(enum vm_state state);

/* Whether a VM in the state `from`, whose last steady state was `steady`, may go to `to`. */
bool vm_state_allows(enum vm_state from, enum vm_state steady, enum vm_state to);

static inline bool vm_state_is_passing(enum vm_state state)
{
	return state >= VM_STARTING && state <= VM_REMOVING;
}

/* Whether a VM in this state has a VMM. */
static inline bool vm_state_is_live(enum vm_state state)
{
	return state == VM_RUNNING || state == VM_PAUSED || state == VM_AWAITING_ROOM;
}

static inline bool vm_state_is_hibernated(enum vm_state state)
{
	return state == VM_HIBERNATED || state == VM_HIBERNATED_PAUSED;
}

static inline bool vm_state_has_ended(enum vm_state state)
{
	return state == VM_STOPPED || state == VM_FAILED;
}
