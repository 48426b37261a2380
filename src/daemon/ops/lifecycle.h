/* The changes of state that other operations build on: pause, resume, a VMM's exit, and removal. */
#pragma once

#include "daemon/vm/registry.h"

/* Does as vm_acquire(), and then brings the state up to date if the VM's VMM has exited. */
struct vm *lifecycle_acquire(struct vm *vm, struct error *err);

/* The rest take an acquired VM. */

/* Fails if the VM is in the `state` of one that has ended. `verb` is what could not be done. */
int lifecycle_need_started(const struct vm *vm, enum vm_state state, const char *verb,
			   struct error *err);

/* Fails if the VM's record is damaged. */
int lifecycle_need_whole(const struct vm *vm, struct error *err);

int lifecycle_pause(struct vm *vm, struct error *err);

/* Resumes the VM's VMM, and gives the guest any greeting that is due. Changes no state. */
int lifecycle_run_guest(struct vm *vm, struct error *err);

/* The same, and makes the VM running. One in a passing state becomes that even on failure. */
int lifecycle_resume(struct vm *vm, struct error *err);

/* Calls lifecycle_end() if the VM is live and its VMM has exited. */
void lifecycle_handle_exit(struct vm *vm);

/*
 * Kills the VMM of a VM that is stopping, frees its RAM and network, and makes it stopped or
 * failed. Then removes it, if it has `auto_remove`.
 */
void lifecycle_end(struct vm *vm);

/* The one way to remove a VM, whatever its state. Its named volumes are kept. */
int lifecycle_remove(struct vm *vm, struct error *err);
