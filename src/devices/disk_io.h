/*
 * Asynchronous I/O on one file: through io_uring, or on a thread of its own where the host forbids
 * io_uring. Either way a slow disk does not hold up the loop. Callers serialise their calls.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/uio.h>

#include "base/error.h"
#include "devices/ring.h"

#define DISK_IO_DEPTH 128

enum disk_op {
	DISK_READ,
	DISK_WRITE,
	DISK_FLUSH,
	DISK_WRITE_BACK, /* Waits until the page cache is clean, which makes nothing durable. */
};

struct disk_request {
	enum disk_op op;
	const struct iovec *iov;
	uint32_t iov_count;
	uint64_t offset;
	int64_t result; /* A byte count or a negative errno. */
	STAILQ_ENTRY(disk_request) link;
};

STAILQ_HEAD(disk_requests, disk_request);

struct disk_io {
	int fd;
	int completed_fd; /* An eventfd, written whenever a request completes. */
	bool has_ring;
	struct ring ring;

	/* For the thread that is used when there is no ring. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct disk_requests queued;
	struct disk_requests completed;
};

/* Takes ownership of `fd`. */
int disk_io_init(struct disk_io *io, int fd, struct error *err);

/*
 * At most DISK_IO_DEPTH requests may be queued between two calls of disk_io_submit(), and twice as
 * many be outstanding. A queued request may not start until that call.
 */
void disk_io_queue(struct disk_io *io, struct disk_request *request);
void disk_io_submit(struct disk_io *io);

/* The next completed request. If there is none, blocks if `wait`, and otherwise returns NULL. */
struct disk_request *disk_io_reap(struct disk_io *io, bool wait);
