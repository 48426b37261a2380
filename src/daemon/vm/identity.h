/*
 * Runs a VMM that is paused, and if it is a clone that has never run, makes it a VM of its own; or
 * if it has woken, tells it so. In two halves, so that the children of one fork do it side by side.
 */
#pragma once

#include "daemon/vm/vm.h"

/* `run` is updated as they go. *stream is for identity_finish(), and may be -1. */
int identity_begin(const struct vm *vm, bool agent, struct vm_run *run, int vmm, int *stream,
		   struct error *err);
int identity_finish(struct vm_run *run, int vmm, int stream, struct error *err);

int identity_resume(const struct vm *vm, bool agent, struct vm_run *run, int vmm,
		    struct error *err);
