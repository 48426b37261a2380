/*
 * Resumes a VMM, and gives a restored guest its greeting: a new identity, or the time of day. The
 * steps are separate so that all the children of a fork can take each one together.
 */
#pragma once

#include "daemon/vm/vm.h"

/* Resumes the VMM, and sends any greeting. Sets *stream for the agent's answers, or to -1. */
int identity_begin(const struct vm *vm, enum greeting greeting, int vmm, int *stream,
		   struct error *err);

/* Waits for the agent's first answer, and lets traffic in. Closes *stream unless hooks run. */
int identity_admit(int vmm, int *stream, struct error *err);

/* Waits for the hooks, if there are any, and closes *stream. */
int identity_finish(int vmm, int *stream, struct error *err);
