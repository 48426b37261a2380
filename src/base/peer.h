/* Identifies the user at the other end of a unix socket, and acts with that user's rights. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

#define PEER_MAX_GROUPS 256

struct peer {
	uid_t uid;
	gid_t gid;
	size_t group_count;
	gid_t groups[PEER_MAX_GROUPS];
};

int peer_identify(struct peer *peer, int socket, struct error *err);

/* Whether the peer lacks some of this process's rights. */
bool peer_is_other(const struct peer *peer);

/*
 * Calls `act` with the peer's rights to files, in this thread only. `act` and peer_do() both fail
 * with -1 and errno.
 */
int peer_do(const struct peer *peer, int (*act)(void *context), void *context);

/*
 * Opens a regular file or a directory for reading, with the peer's rights. `what` describes the
 * file in an error message.
 */
int peer_open(const struct peer *peer, const char *path, const char *what, struct error *err);
