/*
 * A visit reaches a guest without acquiring its VM, so that a command can start while the VM is
 * being forked. It never reaches a VMM that is being started, saved or replaced.
 */
#pragma once

#include "daemon/vm/vm.h"

struct visit {
	struct vm *vm;
	int vmm; /* A connection, or -1 if the VM is not live. */

	/* The VM as it was when the visit began. */
	enum vm_state state; /* A steady one. */
	enum greeting greeting;
	struct spec spec;
	unsigned vmm_serial;
	pid_t pid;
};

#define NO_VISIT ((struct visit){ .vmm = -1 })

/* Waits until the VM can be visited, or until the descriptor `cancel` hangs up. */
int visit_begin(struct visit *visit, struct vm *vm, int cancel, struct error *err);

/* A hibernation waits a little for visits, so end one once the guest has the request. */
void visit_end(struct visit *visit);
#define auto_visit __attribute__((cleanup(visit_end)))

static inline bool visit_is_ready(const struct visit *visit)
{
	return visit->state == VM_RUNNING && !visit->greeting;
}
