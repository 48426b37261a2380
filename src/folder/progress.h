/*
 * A VM's progress file. For each mount it has the last change that the server carried out, so that
 * a request which is sent again takes effect once. A capture copies it along with the folders.
 */
#pragma once

#include <fcntl.h>
#include <stdint.h>

#define MAX_MOUNTS 256

struct progress {
	uint64_t serial;
	uint64_t error;
};

/*
 * Locks on bytes of the file. A server holds the first through each change, and a capture holds
 * all of those. A server holds the second as long as it lives.
 */
#define PROGRESS_CHANGING(index) (index)
#define PROGRESS_SERVING(index) (MAX_MOUNTS + (index))

static inline struct flock progress_lock(short type, unsigned first, unsigned count)
{
	return (struct flock){ .l_type = type, .l_start = first, .l_len = count };
}
