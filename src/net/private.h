/*
 * A stack's private network. Each member has an address in PRIVATE_RANGE, by its index, which means
 * something only within its stack. Packets between members are translated without conntrack, so the
 * connections of a stack that is forked go on between the copies. Any thread may call these.
 */
#pragma once

#include "net/link.h"

struct private_member;

/* The lists end with NULL, and are copied. */
struct private_place {
	const char *stack;
	unsigned index;
	const char *const *names;    /* By which DNS knows it. */
	const char *const *networks; /* It reaches the members that share one. */
	const uint32_t *addresses;   /* On each network: a fixed one that they know it by, or 0. */
};

/* Puts the VM of `link`, which must outlast the member, in its place. Returns NULL on failure. */
struct private_member *private_join(const struct link *link, struct private_place place,
				    struct error *err);

/*
 * For a daemon that is starting. Between these two calls, links keep the rules that they have,
 * since those name members that have yet to join again.
 */
void private_begin_recovery(void);
int private_end_recovery(struct error *err);

/* Frees `member`, even on failure. */
int private_leave(struct private_member *member, struct error *err);

/* Gives the addresses at which the VM at `asker` reaches the members called `name`, and their
 * count. */
size_t private_resolve(uint32_t asker, const char *name, uint32_t *addresses, size_t room);
