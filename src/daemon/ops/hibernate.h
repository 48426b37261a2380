/*
 * A hibernated VM is its RAM and its disk, as they were, and a state file beside them.
 *
 * That file is the truth, whatever vm.json says. It gets its name only once all the others are
 * synced, and loses it, durably, before the guest runs again. In between it has another, which
 * tells the next daemon that a paused VMM is to be resumed.
 */
#pragma once

#include "daemon/vm/vm.h"

/* These take an acquired VM. */

/* It is live. With `if_activity`, fails with EAGAIN unless its VMM still reports that, and no
 * client. */
int hibernate(struct vm *vm, const uint64_t *if_activity, struct error *err);

/* Leaves it running. Does nothing unless it is hibernated. */
int hibernate_wake(struct vm *vm, struct error *err);

/* If it is hibernated, and was running before, has it woken by the next packet. A VMM is kept ready
 * for any sleeper. */
void hibernate_await_traffic(struct vm *vm);

/* For a starting daemon: marks it hibernated if it is, or undoes an interrupted change. */
void hibernate_recover(struct vm *vm, int dir);
