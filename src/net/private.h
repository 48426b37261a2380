/*
 * A stack's private network. Each member has an address in PRIVATE_RANGE, by its index, which means
 * something only within its stack. Packets between members are translated without conntrack, so the
 * connections of a stack that is forked go on between the copies. Any thread may call these.
 */
#pragma once

#include "net/link.h"

struct private_member;

/*
 * Puts the VM of `link` on the network of `stack`, where DNS knows it by `names`. That list ends
 * with NULL, and is copied. Returns NULL on failure.
 */
struct private_member *private_join(const struct link *link, const char *stack, unsigned index,
				    const char *const *names, struct error *err);

/* Frees `member`, even on failure. */
int private_leave(struct private_member *member, struct error *err);

/* Returns the address at which the VM at `asker` reaches the member called `name`, or 0. */
uint32_t private_resolve(uint32_t asker, const char *name);
