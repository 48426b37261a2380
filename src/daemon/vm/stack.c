#include "daemon/vm/stack.h"

#include <xxhash.h>

#include "daemon/vm/registry.h"
#include "service/name_lock.h"

int stack_add(struct vm *vm, const struct member *member, const struct vm *replaced,
	      struct error *err)
{
	if (!member->stack[0])
		return registry_add(vm, err);

	bool taken[STACK_MAX_MEMBERS + 1] = { true };
	auto_name_lock struct name_lock lock = name_lock_take("stack %s", member->stack);
	auto_vm_list struct vm_list others = registry_in_stack(member->stack);
	for (size_t i = 0; i < others.count; i++) {
		const struct vm *other = others.vms[i];
		if (other == replaced)
			continue;
		/* registry_add() has the better message for a name that is taken. */
		if (member_is(&other->member, member) && strcmp(other->name, vm->name) != 0)
			return error_set(err, EEXIST, "the stack %s already has a service %s",
					 member->stack, member->service);
		taken[other->member.index] = true;
	}

	/* By its name, so that a service that is made anew is found where its clients left it. */
	uint64_t hash = XXH3_64bits(member->service, strlen(member->service)) + member->replica - 1;
	unsigned index = member->index;
	for (unsigned i = 0; !member->index && taken[index] && i < STACK_MAX_MEMBERS; i++)
		index = 1 + (unsigned)((hash % STACK_MAX_MEMBERS + i) % STACK_MAX_MEMBERS);
	if (taken[index])
		return error_set(err, EADDRNOTAVAIL,
				 "the stack %s has no address left: the limit is %d services",
				 member->stack, STACK_MAX_MEMBERS);
	vm->member = *member;
	vm->member.index = index;
	json_incref(member->aliases);
	json_incref(member->networks);
	return registry_add(vm, err);
}
