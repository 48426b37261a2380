#include "devices/ring.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/util.h"

static void *map(int fd, size_t size, off_t part)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, part);
}

int ring_init(struct ring *ring, uint32_t depth)
{
	struct io_uring_params params = { .flags = IORING_SETUP_R_DISABLED };
	auto_fd int fd = (int)syscall(SYS_io_uring_setup, depth, &params);
	if (fd < 0)
		return -1;

	/* One mapping has both rings. */
	size_t size = MAX(params.sq_off.array + depth * sizeof(uint32_t),
			  params.cq_off.cqes + params.cq_entries * sizeof(struct io_uring_cqe));
	char *rings = map(fd, size, IORING_OFF_SQ_RING);
	void *sqes = map(fd, depth * sizeof(struct io_uring_sqe), IORING_OFF_SQES);
	if (rings == MAP_FAILED || sqes == MAP_FAILED)
		return -1;

	*ring = (struct ring){
		.fd = take_fd(&fd),
		.depth = depth,
		.sq_head = (void *)(rings + params.sq_off.head),
		.sq_tail = (void *)(rings + params.sq_off.tail),
		.cq_head = (void *)(rings + params.cq_off.head),
		.cq_tail = (void *)(rings + params.cq_off.tail),
		.sqes = sqes,
		.cqes = (void *)(rings + params.cq_off.cqes),
	};
	uint32_t *order = (void *)(rings + params.sq_off.array);
	for (uint32_t i = 0; i < depth; i++)
		order[i] = i;
	return 0;
}

int ring_register(const struct ring *ring, unsigned opcode, const void *argument, unsigned count)
{
	return (int)syscall(SYS_io_uring_register, ring->fd, opcode, argument, count);
}

void ring_queue(struct ring *ring, const struct io_uring_sqe *sqe)
{
	ring->sqes[*ring->sq_tail % ring->depth] = *sqe;
	__atomic_store_n(ring->sq_tail, *ring->sq_tail + 1, __ATOMIC_RELEASE);
}

/* The kernel may take only some, when it is short of memory. */
void ring_submit(const struct ring *ring)
{
	for (uint32_t left;
	     (left = *ring->sq_tail - __atomic_load_n(ring->sq_head, __ATOMIC_ACQUIRE));)
		syscall(SYS_io_uring_enter, ring->fd, left, 0, 0, NULL, 0);
}

bool ring_reap(struct ring *ring, struct io_uring_cqe *cqe, bool wait)
{
	while (*ring->cq_head == __atomic_load_n(ring->cq_tail, __ATOMIC_ACQUIRE)) {
		if (!wait)
			return false;
		syscall(SYS_io_uring_enter, ring->fd, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0);
	}
	*cqe = ring->cqes[*ring->cq_head % (2 * ring->depth)];
	__atomic_store_n(ring->cq_head, *ring->cq_head + 1, __ATOMIC_RELEASE);
	return true;
}
