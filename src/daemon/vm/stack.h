/* Stacks: VMs that reach one another by the names of their services. See docs/compose.md. */
#pragma once

#include "daemon/vm/vm.h"

#define STACK_MAX_MEMBERS 250

/*
 * Gives a VM that is not yet listed the place that `member` describes, taking a reference to its
 * aliases. An index of 0 stands for any that is free.
 */
int stack_enter(struct vm *vm, const struct member *member, struct error *err);

/* Fills `vms` with references to the listed members, oldest first, and returns their number. */
size_t stack_members(struct daemon *daemon, const char *stack, struct vm *vms[STACK_MAX_MEMBERS]);

/* For vm.json, where a VM that is in no stack has nothing. */
json_t *member_to_json(const struct member *member);
int member_from_json(struct member *member, json_t *json, struct error *err);
