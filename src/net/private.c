#include "net/private.h"

#include <arpa/inet.h>
#include <search.h>
#include <xxhash.h>

#include "base/thread.h"
#include "base/util.h"
#include "net/firewall.h"
#include "net/seal.h"
#include "wire/guest_network.h"

struct stack {
	uint32_t first_tag;
	char *name;
	LIST_HEAD(, private_member) members;
};

struct private_member {
	uint32_t address; /* Of its link. */
	unsigned index;
	struct stack *stack;
	LIST_ENTRY(private_member) entry;
	char names[]; /* Each with its NUL, and then an empty one. */
};

/* tsearch(3) trees. */
static void *stacks_by_name, *stacks_by_tag, *members_by_address;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct stack *)a)->name, ((const struct stack *)b)->name);
}

/* Both structs begin with the number that they are found by. */
static int compare_numbers(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	return (a > b) - (a < b);
}

static void *find(const void *key, void *const *tree, int (*compare)(const void *, const void *))
{
	void **found = (void **)tfind(key, tree, compare);
	return found ? *found : NULL;
}

/* By the name, so that the next daemon picks the tags that running members already have. */
static uint32_t free_tags(const char *name)
{
	for (uint64_t number = XXH3_64bits(name, strlen(name));; number++) {
		uint32_t first = TAG_RANGE_FIRST + ((uint32_t)(number % TAG_RANGE_STACKS) << 8);
		if (!find(&first, &stacks_by_tag, compare_numbers))
			return first;
	}
}

/* Under the lock. */
static void drop_if_empty(struct stack *stack)
{
	if (!LIST_EMPTY(&stack->members))
		return;
	tdelete(stack, &stacks_by_name, compare_names);
	tdelete(stack, &stacks_by_tag, compare_numbers);
	free(stack);
}

/* Under the lock. Returns NULL if memory runs out. */
static struct stack *find_or_add_stack(const char *name)
{
	struct stack *stack =
		find(&(struct stack){ .name = (char *)name }, &stacks_by_name, compare_names);
	if (stack || !(stack = calloc(1, sizeof(*stack) + strlen(name) + 1)))
		return stack;

	stack->name = memcpy(stack + 1, name, strlen(name) + 1);
	stack->first_tag = free_tags(name);
	if (tsearch(stack, &stacks_by_name, compare_names) &&
	    tsearch(stack, &stacks_by_tag, compare_numbers))
		return stack;
	drop_if_empty(stack);
	return NULL;
}

static bool enlist(struct private_member *member, const char *stack)
{
	hold(&lock);
	member->stack = find_or_add_stack(stack);
	if (!member->stack)
		return false;
	if (!tsearch(member, &members_by_address, compare_numbers)) {
		drop_if_empty(member->stack);
		return false;
	}
	LIST_INSERT_HEAD(&member->stack->members, member, entry);
	return true;
}

static void forget(struct private_member *member)
{
	hold(&lock);
	tdelete(member, &members_by_address, compare_numbers);
	LIST_REMOVE(member, entry);
	drop_if_empty(member->stack);
	free(member);
}

static uint32_t tag_of(const struct private_member *member)
{
	return member->stack->first_tag + member->index;
}

static struct private_member *new_member(uint32_t address, unsigned index, const char *const *names)
{
	size_t size = 1;
	for (const char *const *name = names; *name; name++)
		size += strlen(*name) + 1;
	struct private_member *member = calloc(1, sizeof(*member) + size);
	if (!member)
		return NULL;

	member->address = address;
	member->index = index;
	for (char *end = member->names; *names; names++)
		end = stpcpy(end, *names) + 1;
	return member;
}

struct private_member *private_join(const struct link *link, const char *stack, unsigned index,
				    const char *const *names, struct error *err)
{
	struct private_member *member = new_member(link->address, index, names);
	if (!member || !enlist(member, stack)) {
		free(member);
		error_format(err, ENOMEM, "joining the stack %s: out of memory", stack);
		return NULL;
	}

	if (link_translate_private(link, tag_of(member), err) < 0 ||
	    firewall_join(member->address, tag_of(member), true, err) < 0) {
		forget(member);
		return NULL;
	}
	return member;
}

int private_leave(struct private_member *member, struct error *err)
{
	int result = firewall_join(member->address, tag_of(member), false, err);
	forget(member);
	return result;
}

static bool is_called(const struct private_member *member, const char *name)
{
	for (const char *own = member->names; *own; own += strlen(own) + 1)
		if (strcasecmp(own, name) == 0)
			return true;
	return false;
}

uint32_t private_resolve(uint32_t asker, const char *name)
{
	hold(&lock);
	const struct private_member *other;
	const struct private_member *self = find(&asker, &members_by_address, compare_numbers);
	if (!self)
		return 0;

	LIST_FOREACH (other, &self->stack->members, entry)
		if (is_called(other, name))
			break;
	if (!other)
		return 0;
	/* A guest's own name gives an address that it can bind. */
	return other == self ? ntohl(inet_addr(GUEST_ADDRESS))
			     : ntohl(inet_addr(PRIVATE_FIRST)) + other->index;
}
