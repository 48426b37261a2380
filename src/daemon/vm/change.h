/* The only functions that change a VM's state and its other guarded fields. It is acquired. */
#pragma once

#include "daemon/vm/vm.h"

/*
 * Checks the transition against state.h, writes the record of a steady state, emits an event if
 * clients would see a change, and tells waiters and watchers. A transition that the table does not
 * allow is a bug, and aborts the daemon.
 */
void vm_transition(struct vm *vm, enum vm_state to);

/* What these change is recorded by the next transition, which may be to the same state. */
void vm_set_run(struct vm *vm, struct vm_run run);
void vm_set_spec(struct vm *vm, const struct spec *spec);
void vm_set_restarts(struct vm *vm, struct restarts restarts);

/* Recorded at once, as FILE_BECOMES_OWN in `dir`, which is or will be the VM's directory. */
void vm_set_becomes_own(struct vm *vm, int dir, bool becomes_own);

/* Takes the VMM from the VM, for the caller to reap. */
struct process vm_take_vmm(struct vm *vm);
