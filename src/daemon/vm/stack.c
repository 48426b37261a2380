#include "daemon/vm/stack.h"

#include <xxhash.h>

#include "base/address.h"
#include "daemon/vm/registry.h"
#include "service/name_lock.h"
#include "wire/guest_network.h"

/* A guest must send such an address to its gateway, and it must mean nothing else there. */
static int read_range(const char *text, struct range *range, struct error *err)
{
	static const char *const reserved[] = { "0.0.0.0/8", "127.0.0.0/8", "192.0.0.0/24",
						PRIVATE_RANGE, "224.0.0.0/3" };

	if (!range_parse(text, range))
		return error_set(err, EINVAL, "\"%.100s\" is not an IPv4 address or range", text);
	for (size_t i = 0; i < ARRAY_SIZE(reserved); i++) {
		struct range other;
		if (range_parse(reserved[i], &other) &&
		    (range_has(other, range->first) || range_has(other, range_last(*range))))
			return error_set(err, EINVAL, "%s reaches into %s, which is reserved", text,
					 reserved[i]);
	}
	return 0;
}

static bool is_used(const char *address, const char *network, const struct vm_list *others,
		    const struct vm *replaced)
{
	for (size_t i = 0; i < others->count; i++)
		if (others->vms[i] != replaced &&
		    strcmp(json_text(others->vms[i]->member.addresses, network), address) == 0)
			return true;
	return false;
}

/* Of a range it takes the highest that is free, since people fix the low ones. */
static int choose_addresses(struct vm *vm, const struct member *member,
			    const struct vm_list *others, const struct vm *replaced,
			    struct error *err)
{
	auto_json json_t *chosen = member->addresses ? json_object() : NULL;
	const char *network;
	json_t *text;

	json_object_foreach (member->addresses, network, text) {
		struct range range;
		if (read_range(json_string_value(text) ?: "", &range, err) < 0)
			return error_result(err);
		uint32_t address = range_last(range) - (range.prefix < 31);
		while (address >= range.first &&
		       is_used(address_text(address).text, network, others, replaced))
			address--;
		if (address < range.first)
			return error_set(err, EADDRNOTAVAIL,
					 "%s is taken on the stack's network %.100s",
					 json_string_value(text), network);
		json_object_set_new(chosen, network, json_string(address_text(address).text));
	}
	vm->member = *member;
	vm->member.addresses = take_ptr(chosen);
	return 0;
}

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
	if (choose_addresses(vm, member, &others, replaced, err) < 0)
		return error_result(err);
	vm->member.index = index;
	json_incref(member->aliases);
	json_incref(member->networks);
	return registry_add(vm, err);
}
