/* What pool.c, which hands VMs out, shares with pool_keeper.c, which supplies them. */
#pragma once

#include <sys/queue.h>

#include "sandbox/pool.h"

enum member_state {
	MEMBER_UNPROVEN, /* It has yet to pass a probe. */
	MEMBER_READY,
	MEMBER_DOOMED,
};

struct member {
	struct pool *pool;
	struct own_name name;
	char id[NAME_SIZE]; /* Empty until it has been made. */
	bool is_paused;
	enum member_state state;
	bool is_held; /* By a thread, which alone may free it. */
	uint64_t made_at;
	uint64_t probe_at;
	TAILQ_ENTRY(member) link;
};

/* One lasts as long as its members. */
struct pool {
	json_t *template;
	bool is_closed;
	TAILQ_HEAD(, member) members; /* Oldest first. */
	uint64_t refill_at;
	uint64_t short_since; /* When the first lease that has not been made good took place, or 0.
			       */
	unsigned failures;    /* In a row. */
	json_t *error;
	LIST_ENTRY(pool) link;
};

/* Times are of now_ns(). */
extern struct pools {
	pthread_mutex_t lock; /* Of all the above, and of the functions below. */
	pthread_cond_t changed;
	LIST_HEAD(, pool) list;
	/* A record says that its VM has never been leased, so the next service may adopt it. */
	struct table unused;
} pools;

/* The open pool of a "tenant", "name" and "snapshot"; or NULL. */
struct pool *pool_find(const json_t *template);

struct member *member_add(struct pool *pool, const struct own_name *name, bool is_paused);
void member_free(struct member *member);

/* With a `cause`, that is logged and counted. */
void member_doom(struct member *member, const char *cause);
