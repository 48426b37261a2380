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
	const struct link *link;
	bool has_rules;
	struct private_view view;     /* As its link has it. */
	const char *names, *networks; /* Each with its NUL, and then an empty one. */
	uint32_t addresses[];	      /* For each network. The two lists follow. */
};

/* tsearch(3) trees. */
static void *stacks_by_name, *stacks_by_tag, *members_by_address;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held through a join or a leave, and taken before `lock`. Either is enough to read the members. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static bool is_recovering; /* Under `changing`. */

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

static size_t size_of(const char *const *list)
{
	size_t size = 1;
	while (*list)
		size += strlen(*list++) + 1;
	return size;
}

static char *pack(char *end, const char *const *list)
{
	while (*list)
		end = stpcpy(end, *list++) + 1;
	return end + 1;
}

static bool is_among(const char *name, const char *packed)
{
	for (; *packed; packed += strlen(packed) + 1)
		if (strcasecmp(packed, name) == 0)
			return true;
	return false;
}

static uint32_t private_address(const struct private_member *member)
{
	return ntohl(inet_addr(PRIVATE_FIRST)) + member->index;
}

/* Where `member` reaches `other`: at the first fixed address that they share a network for, or else
 * at its private one. 0 if they share none. */
static uint32_t address_for(const struct private_member *member, const struct private_member *other)
{
	const uint32_t *fixed = other->addresses;
	bool is_shared = false;

	for (const char *network = other->networks; *network;
	     network += strlen(network) + 1, fixed++) {
		if (!is_among(network, member->networks))
			continue;
		if (*fixed)
			return *fixed;
		is_shared = true;
	}
	return is_shared ? private_address(other) : 0;
}

static struct private_member *new_member(const struct link *link, struct private_place place)
{
	size_t count = 0;
	while (place.networks[count])
		count++;

	size_t size = count * sizeof(*place.addresses);
	struct private_member *member =
		calloc(1, sizeof(*member) + size + size_of(place.names) + size_of(place.networks));
	if (!member)
		return NULL;

	char *names = mempcpy(member->addresses, place.addresses, size);
	char *networks = pack(names, place.names);
	pack(networks, place.networks);
	member->address = link->address;
	member->index = place.index;
	member->link = link;
	member->names = names;
	member->networks = networks;
	return member;
}

static int set_rules(struct private_member *member, struct error *err)
{
	struct private_view view = { 0 };
	const struct private_member *other;

	LIST_FOREACH (other, &member->stack->members, entry) {
		uint32_t address = address_for(member, other);
		view.is_apart[other->index] = !address;
		view.fixed[other->index] = address == private_address(other) ? 0 : address;
	}
	if (member->has_rules && memcmp(&view, &member->view, sizeof(view)) == 0)
		return 0;
	if (link_translate_private(member->link, tag_of(member), &view, err) < 0)
		return error_result(err);
	member->view = view;
	member->has_rules = true;
	return 0;
}

static int set_all_rules(const struct stack *stack, struct error *err)
{
	struct private_member *member;

	LIST_FOREACH (member, &stack->members, entry)
		if (!is_recovering && set_rules(member, err) < 0)
			return error_result(err);
	return 0;
}

void private_begin_recovery(void)
{
	hold(&changing);
	is_recovering = true;
}

static void recover_stack(const void *node, VISIT visit, void *err)
{
	if (visit == postorder || visit == leaf)
		set_all_rules(*(const struct stack *const *)node, err);
}

int private_end_recovery(struct error *err)
{
	hold(&changing);
	is_recovering = false;
	err->code = 0;
	twalk_r(stacks_by_name, recover_stack, err);
	return err->code ? error_result(err) : 0;
}

struct private_member *private_join(const struct link *link, struct private_place place,
				    struct error *err)
{
	hold(&changing);
	struct private_member *member = new_member(link, place);
	if (!member || !enlist(member, place.stack)) {
		free(member);
		error_format(err, ENOMEM, "joining the stack %s: out of memory", place.stack);
		return NULL;
	}

	if (set_all_rules(member->stack, err) < 0 ||
	    firewall_join(member->address, tag_of(member), true, err) < 0) {
		forget(member);
		return NULL;
	}
	return member;
}

int private_leave(struct private_member *member, struct error *err)
{
	hold(&changing);
	int result = firewall_join(member->address, tag_of(member), false, err);
	forget(member);
	return result;
}

size_t private_resolve(uint32_t asker, const char *name, uint32_t *addresses, size_t room)
{
	hold(&lock);
	const struct private_member *other;
	const struct private_member *self = find(&asker, &members_by_address, compare_numbers);
	size_t count = 0;
	if (!self)
		return 0;

	/* A guest's own name gives an address that it can bind. */
	LIST_FOREACH (other, &self->stack->members, entry)
		if (count < room && is_among(name, other->names) && address_for(self, other))
			addresses[count++] = other == self ? ntohl(inet_addr(GUEST_ADDRESS))
							   : address_for(self, other);
	return count;
}
