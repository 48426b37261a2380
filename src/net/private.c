#include "net/private.h"

#include <arpa/inet.h>
#include <pthread.h>

#include "base/util.h"
#include "net/firewall.h"
#include "wire/guest_network.h"

struct private_member {
	struct firewall_member place;
	LIST_ENTRY(private_member) link;
	char texts[]; /* Its stack's name, its own names and an empty one, each with its NUL. */
};

static LIST_HEAD(, private_member) members;
static uint32_t last_stack_number;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint32_t private_address(unsigned index)
{
	struct range range;
	range_parse(PRIVATE_RANGE, &range);
	return range.first + index;
}

static void enlist(struct private_member *member)
{
	const struct private_member *other;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (other, &members, link)
		if (strcmp(other->texts, member->texts) == 0)
			break;
	member->place.stack = other ? other->place.stack : ++last_stack_number;
	LIST_INSERT_HEAD(&members, member, link);
	pthread_mutex_unlock(&lock);
}

static void forget(struct private_member *member)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(member, link);
	pthread_mutex_unlock(&lock);
	free(member);
}

struct private_member *private_join(const struct link *link, const char *stack, unsigned index,
				    const char *const *names, struct error *err)
{
	size_t size = strlen(stack) + 2;
	for (const char *const *name = names; *name; name++)
		size += strlen(*name) + 1;
	struct private_member *member = calloc(1, sizeof(*member) + size);
	if (!member) {
		error_format_errno(err, "joining the stack %s", stack);
		return NULL;
	}

	char *end = stpcpy(member->texts, stack);
	while (*names)
		end = stpcpy(end + 1, *names++);
	member->place.address = link->address;
	member->place.private_address = private_address(index);
	enlist(member);

	if (link_translate_private(link, err) < 0 || firewall_join(&member->place, true, err) < 0) {
		forget(member);
		return NULL;
	}
	return member;
}

int private_leave(struct private_member *member, struct error *err)
{
	int result = firewall_join(&member->place, false, err);
	forget(member);
	return result;
}

static bool is_called(const struct private_member *member, const char *name)
{
	for (const char *own = strchr(member->texts, '\0') + 1; *own; own += strlen(own) + 1)
		if (strcasecmp(own, name) == 0)
			return true;
	return false;
}

uint32_t private_resolve(uint32_t asker, const char *name)
{
	const struct private_member *self, *other;
	uint32_t address = 0;

	pthread_mutex_lock(&lock);
	LIST_FOREACH (self, &members, link)
		if (self->place.address == asker)
			break;
	LIST_FOREACH (other, &members, link)
		if (self && other->place.stack == self->place.stack && is_called(other, name))
			break;
	/* Its own name is an address that it can bind. */
	if (other)
		address = other == self ? ntohl(inet_addr(GUEST_ADDRESS))
					: other->place.private_address;
	pthread_mutex_unlock(&lock);
	return address;
}
