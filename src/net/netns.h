/*
 * Network namespaces, each held by a descriptor. A socket or an open file stays in the namespace
 * that it was made in, so no caller has to enter one.
 *
 * The hub is the namespace where a store's links end, and where its table is. For root it is the
 * host's own. A daemon without root makes one, which pasta.h and relay.h connect to the host. Each
 * of its namespaces belongs to a user namespace that it has made and stays outside of: Linux gives
 * the user who made one every capability in it.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* In place of a descriptor: the namespace that this process is in. */
#define NETNS_HOST (-1)

/* Call once, before the rest. A failure is reported by netns_check(). */
void netns_init(void);

/* Fails, with the cure, if this process may not make namespaces. */
int netns_check(struct error *err);

int netns_hub(void);

static inline bool netns_is_rootless(void)
{
	return netns_hub() != NETNS_HOST;
}

int netns_create(struct error *err);

/* As socket(2) and open(2), and close-on-exec. On failure they return -1 with errno set. */
int netns_socket(int space, int domain, int type, int protocol);
int netns_open(int space, const char *path, int flags);
