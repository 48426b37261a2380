/* Notices when a VMM exits, and turns that into the VM's state. */
#pragma once

#include "daemon/vm/vm.h"

/* Has a thread call monitor_settle() when the VM's current VMM exits; starts its other threads. */
void monitor_watch(struct vm *vm);

/*
 * If the VMM of an acquired VM has exited, marks the VM stopped or failed, frees its RAM and
 * network, and removes or restarts it if it asked for that.
 */
void monitor_settle(struct vm *vm);

/* Ends an acquired VM's VMM, if it has one, and takes the VM out of the store. */
int monitor_remove(struct vm *vm, struct error *err);

/* A VMM's sockets close a moment before it is gone. Returns whether it went. */
bool monitor_await_exit(const struct process *vmm);

/* Reaps the VMM of `run`, and fills in how it ended from the files in `dir`. */
void monitor_read_exit(struct vm_run *run, int dir);

/* In the background, gives what a guest touches until `delay_ms` from now to `vm`, and to `parent`
 * unless NULL. */
void monitor_learn_working_set(struct vm *vm, struct vm *parent, const struct vm_run *run,
			       uint64_t memory, int delay_ms);
