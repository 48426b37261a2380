/* Stacks: VMs that reach one another by the names of their services. See docs/compose.md. */
#pragma once

#include "daemon/vm/vm.h"

/*
 * Does as registry_add(), having given the VM the place that `member` describes, if that names a
 * stack. An index of 0 stands for any that is free. The VM `replaced`, or NULL, is about to go.
 */
int stack_add(struct vm *vm, const struct member *member, const struct vm *replaced,
	      struct error *err);
