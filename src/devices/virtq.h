/*
 * The one walker of split virtqueues (virtio 1.2, section 2.7). Each descriptor is read once and
 * checked whole, so a device sees nothing but iovecs that lie in guest RAM. A malformed ring marks
 * the queue broken, and it yields nothing more until the device is reset.
 */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "memory/guest_memory.h"

#define VIRTQ_MAX_SIZE 256
#define VIRTQ_MAX_SEGMENTS 130

struct virtq {
	/* As the driver set them. They do not change while the queue is ready. */
	uint32_t size;
	uint64_t desc_address;
	uint64_t avail_address;
	uint64_t used_address;

	bool ready;
	bool broken;
	uint16_t next_avail;
	uint16_t next_used;
	uint16_t announced_used; /* next_used when an interrupt was last considered. */

	/* Set by virtq_enable(). */
	bool event_idx;
	struct guest_memory *memory;
	const struct vring_desc *desc;
	struct vring_avail *avail;
	struct vring_used *used;
};

/* A list of buffers that is consumed from the front. */
struct buffers {
	struct iovec *iov;
	uint32_t count;
	uint64_t size;
};

/* One request. `in` and `out`, as the device sees them, point into `iov`: do not copy a chain. */
struct virtq_chain {
	uint16_t head;
	struct buffers in;
	struct buffers out;
	struct iovec iov[VIRTQ_MAX_SEGMENTS];
};

/* Makes the queue ready, or returns false if its size or addresses are impossible. */
bool virtq_enable(struct virtq *queue, struct guest_memory *memory, bool event_idx);

/*
 * Takes the next request. After this returns false, the driver will notify the device of the next.
 */
bool virtq_pop(struct virtq *queue, struct virtq_chain *chain);
/* Gives back the last request that was taken. */
void virtq_unpop(struct virtq *queue);
/* Completes a request. `written` is the number of valid bytes in its output buffers. */
void virtq_push(struct virtq *queue, uint16_t head, uint32_t written);
/* virtq_push() in two steps, for requests that the driver must see completed together. */
void virtq_fill(struct virtq *queue, uint16_t head, uint32_t written);
void virtq_publish(struct virtq *queue);
/* Whether the driver wants an interrupt for what was pushed since the last call. */
bool virtq_should_interrupt(struct virtq *queue);

/*
 * These consume `size` bytes from the front, or return false and do nothing if there are fewer.
 * Reading into NULL skips them.
 */
bool buffers_read(struct buffers *buffers, void *bytes, size_t size);
bool buffers_write(struct buffers *buffers, struct guest_memory *memory, const void *bytes,
		   size_t size);

/* Keeps only the first `size` bytes. */
void buffers_truncate(struct buffers *buffers, uint64_t size);
/* Reports that a system call has written to the buffers. */
void buffers_written(const struct buffers *buffers, struct guest_memory *memory);
