#include "daemon/vm/stack.h"

#include <xxhash.h>

int stack_enter(struct vm *vm, const struct member *member, struct error *err)
{
	bool taken[STACK_MAX_MEMBERS + 1] = { true }, has_service = false;
	const struct vm *other;

	pthread_mutex_lock(&vm->daemon->lock);
	TAILQ_FOREACH (other, &vm->daemon->vms, link) {
		if (strcmp(other->member.stack, member->stack) == 0) {
			taken[other->member.index] = true;
			has_service |= strcmp(other->member.service, member->service) == 0;
		}
	}

	/* By its name, so that a service that is made anew is found where its clients left it. */
	uint64_t hash = XXH3_64bits(member->service, strlen(member->service));
	unsigned index = member->index;
	for (unsigned i = 0; !member->index && taken[index] && i < STACK_MAX_MEMBERS; i++)
		index = 1 + (unsigned)((hash % STACK_MAX_MEMBERS + i) % STACK_MAX_MEMBERS);
	if (!has_service && !taken[index]) {
		vm->member = *member;
		vm->member.index = index;
		json_incref(member->aliases);
	}
	pthread_mutex_unlock(&vm->daemon->lock);

	if (has_service)
		return error_set(err, EEXIST, "the stack %s already has a service %s",
				 member->stack, member->service);
	if (taken[index])
		return error_set(err, EADDRNOTAVAIL,
				 "the stack %s has no address left: the limit is %d services",
				 member->stack, STACK_MAX_MEMBERS);
	return 0;
}

size_t stack_members(struct daemon *daemon, const char *stack, struct vm *vms[STACK_MAX_MEMBERS])
{
	struct vm *vm;
	size_t count = 0;

	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link) {
		if (vm->listed && strcmp(vm->member.stack, stack) == 0 &&
		    count < STACK_MAX_MEMBERS) {
			vm->references++;
			vms[count++] = vm;
		}
	}
	pthread_mutex_unlock(&daemon->lock);
	return count;
}

json_t *member_to_json(const struct member *member)
{
	if (!member->stack[0])
		return NULL;
	return json_pack("{ss ss si sO*}", "stack", member->stack, "service", member->service,
			 "index", (int)member->index, "aliases", member->aliases);
}

int member_from_json(struct member *member, json_t *json, struct error *err)
{
	const char *stack, *service;
	json_t *aliases = NULL;
	int index;

	if (!json)
		return 0;
	if (json_unpack(json, "{ss ss si s?o}", "stack", &stack, "service", &service, "index",
			&index, "aliases", &aliases) < 0 ||
	    !name_is_valid(stack) || !name_is_valid(service) || index < 1 ||
	    index > STACK_MAX_MEMBERS || !json_is_texts(aliases))
		return error_set(err, EBADMSG, "its place in a stack is invalid");
	*member = (struct member){ .index = (unsigned)index, .aliases = json_incref(aliases) };
	copy_text(member->stack, stack);
	copy_text(member->service, service);
	return 0;
}
