/*
 * Starts another program. The child shares this process's memory until it execs, so starting one is
 * quick and safe whatever the size of this process and the number of its threads.
 */
#pragma once

#include <stdint.h>

#include "base/peer.h"

#define SPAWN_MAX_FDS 520

struct spawn {
	const char *const *argv; /* A first word without a slash is looked up in this PATH. */
	const char *const *env;
	int output; /* The child's standard output. */
	int errors; /* The child's standard error. */

	/* The rest may be left zero. */
	const int *fds; /* The child's descriptors 3, 4, ... */
	size_t fd_count;
	/* Also passes the other descriptors that are not close-on-exec, instead of closing them. */
	bool inherits_fds;
	const struct peer *user; /* Runs the child with no more than this user's rights. */
	uint64_t max_file_size;
	int orphan_signal; /* Sent to the child if the calling thread ends first. */
	/* For a daemon: a session of its own, /dev/null as input, and no ignored signals. */
	bool is_detached;
	const int *input; /* The child's standard input. By default it is this process's. */
};

/*
 * Returns the pid, for the caller to reap. The program starts with no signal blocked. If it could
 * not be started, returns -1 with errno set, and there is nothing to reap.
 */
pid_t spawn_start(const struct spawn *spawn);
