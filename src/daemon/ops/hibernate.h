/*
 * A hibernated VM is its RAM and its disk, as they were, and a state file beside them.
 *
 * The state file decides whether a VM is hibernated, whatever vm.json says. It gets its name only
 * once all the other files are synced, and loses it, durably, before the guest runs again. In
 * between it is state.moving, which tells the next daemon that a paused VMM is to be resumed.
 */
#pragma once

#include "daemon/vm/vm.h"

/* These take an acquired VM. */

/*
 * Does nothing unless the VM is live. With `if_activity`, fails with EAGAIN unless the VMM still
 * reports that `activity`, and has no client.
 */
int hibernate(struct vm *vm, const uint64_t *if_activity, struct error *err);

/* Wakes a hibernated VM, or finishes a running guest's interrupted greeting. Else does nothing. */
int hibernate_wake(struct vm *vm, struct error *err);

/* For a starting daemon: completes or undoes a hibernation or a wake that was interrupted. */
void hibernate_recover(struct vm *vm, int dir);
