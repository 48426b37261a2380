/*
 * Gives a borrower own RAM in the background. A plain fork borrows, because a reflink would first
 * flush its source. This makes that reflink later, for a branch that has lived on.
 *
 * The current operation is cancelled as soon as any other wants the VM.
 */
#pragma once

#include "daemon/ram/frozen.h"
#include "daemon/vm/vm.h"

struct owning {
	struct vm *vm; /* The caller's reference. */
	int dir;
	struct frozen frozen;
	int file; /* The VM's RAM to be. */
};

#define NEW_OWNING(vm) ((struct owning){ vm, -1, NO_FROZEN, -1 })

/* Closing the last descriptor of a large file is slow, so the VM is not acquired for this. */
void owning_drop(struct owning *owning);

/* Copies the frozen files, without acquiring the VM. Fails with EAGAIN if the VM is busy. */
int owning_prepare(struct owning *owning, struct error *err);

/* Acquires the VM, adds its private pages to the copy, and has its VMM map that. */
int owning_finish(struct owning *owning, struct error *err);

/* A family is the VMs that have one base. These note and tell the now_ns() time of its last fork.
 */
void owning_note_fork(ino_t base);
uint64_t owning_last_fork(ino_t base);
