/*
 * An io_uring for one thread at a time, by its system calls. The VMM is linked statically, and
 * several distributions have no static liburing.
 */
#pragma once

#include <linux/io_uring.h>
#include <stdbool.h>
#include <stdint.h>

struct ring {
	int fd;
	uint32_t depth;
	uint32_t *sq_head, *sq_tail, *cq_head, *cq_tail;
	struct io_uring_sqe *sqes;
	struct io_uring_cqe *cqes; /* Twice `depth` of them. */
};

/*
 * `depth` is a power of two. The ring takes no request before IORING_REGISTER_ENABLE_RINGS. These
 * two fail with -1 and errno.
 */
int ring_init(struct ring *ring, uint32_t depth);
int ring_register(const struct ring *ring, unsigned opcode, const void *argument, unsigned count);

/* At most `depth` may be queued between two calls of ring_submit(). */
void ring_queue(struct ring *ring, const struct io_uring_sqe *sqe);
void ring_submit(const struct ring *ring);

/* Takes the next completion. If there is none, blocks if `wait`, and otherwise returns false. */
bool ring_reap(struct ring *ring, struct io_uring_cqe *cqe, bool wait);
