#include "devices/disk_io.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/util.h"
#include "memory/full_store.h"

#define FIXED_FILE 0
#define WRITE_AND_WAIT (SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER)

static int64_t perform(int fd, const struct disk_request *request)
{
	ssize_t result;
	if (request->op == DISK_READ)
		result = preadv(fd, request->iov, (int)request->iov_count, (off_t)request->offset);
	else if (request->op == DISK_WRITE)
		result = pwritev(fd, request->iov, (int)request->iov_count, (off_t)request->offset);
	else if (request->op == DISK_WRITE_BACK)
		result = sync_file_range(fd, 0, 0, WRITE_AND_WAIT);
	else
		result = fdatasync(fd);
	return result < 0 ? -errno : result;
}

static void *worker(void *argument)
{
	struct disk_io *io = argument;

	pthread_mutex_lock(&io->lock);
	for (;;) {
		while (STAILQ_EMPTY(&io->queued))
			pthread_cond_wait(&io->changed, &io->lock);
		struct disk_request *request = STAILQ_FIRST(&io->queued);
		STAILQ_REMOVE_HEAD(&io->queued, link);

		pthread_mutex_unlock(&io->lock);
		request->result = perform(io->fd, request);
		pthread_mutex_lock(&io->lock);

		STAILQ_INSERT_TAIL(&io->completed, request, link);
		pthread_cond_broadcast(&io->changed);
		eventfd_write(io->completed_fd, 1);
	}
	return NULL;
}

static int start_worker(struct disk_io *io, struct error *err)
{
	pthread_t thread;
	pthread_mutex_init(&io->lock, NULL);
	pthread_cond_init(&io->changed, NULL);
	STAILQ_INIT(&io->queued);
	STAILQ_INIT(&io->completed);

	errno = pthread_create(&thread, NULL, worker, io);
	return errno ? error_errno(err, "starting the disk's thread") : 0;
}

/* Seccomp cannot see into a ring, so this one is held to four operations on one file. */
static int confine_ring(struct disk_io *io)
{
	struct io_uring_restriction allowed[] = {
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_SYNC_FILE_RANGE },
		{ .opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE },
		/* Harmless. Recent kernels restrict registrations only if one is listed. */
		{ .opcode = IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_PROBE },
	};
	const struct ring *ring = &io->ring;

	return ring_register(ring, IORING_REGISTER_EVENTFD, &io->completed_fd, 1) ?:
	       ring_register(ring, IORING_REGISTER_FILES, &io->fd, 1) ?:
	       ring_register(ring, IORING_REGISTER_RESTRICTIONS, allowed, ARRAY_SIZE(allowed)) ?:
	       ring_register(ring, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
}

int disk_io_init(struct disk_io *io, int fd, struct error *err)
{
	*io = (struct disk_io){ .fd = fd, .completed_fd = eventfd(0, EFD_CLOEXEC) };
	if (io->completed_fd < 0)
		return error_errno(err, "creating an eventfd");

	io->has_ring = ring_init(&io->ring, DISK_IO_DEPTH) == 0;
	if (!io->has_ring)
		return start_worker(io, err);
	return confine_ring(io) < 0 ? error_errno(err, "setting up io_uring") : 0;
}

void disk_io_queue(struct disk_io *io, struct disk_request *request)
{
	if (!io->has_ring) {
		pthread_mutex_lock(&io->lock);
		STAILQ_INSERT_TAIL(&io->queued, request, link);
		pthread_mutex_unlock(&io->lock);
		return;
	}

	static const uint8_t opcodes[] = {
		[DISK_READ] = IORING_OP_READV,
		[DISK_WRITE] = IORING_OP_WRITEV,
		[DISK_FLUSH] = IORING_OP_FSYNC,
		[DISK_WRITE_BACK] = IORING_OP_SYNC_FILE_RANGE,
	};
	struct io_uring_sqe sqe = { opcodes[request->op], IOSQE_FIXED_FILE, .fd = FIXED_FILE,
				    .user_data = (uintptr_t)request };
	if (request->op == DISK_FLUSH) {
		sqe.fsync_flags = IORING_FSYNC_DATASYNC;
	} else if (request->op == DISK_WRITE_BACK) {
		sqe.sync_range_flags = WRITE_AND_WAIT;
	} else {
		sqe.addr = (uintptr_t)request->iov;
		sqe.len = request->iov_count;
		sqe.off = request->offset;
	}
	ring_queue(&io->ring, &sqe);
}

void disk_io_submit(struct disk_io *io)
{
	if (io->has_ring)
		ring_submit(&io->ring);
	else
		pthread_cond_broadcast(&io->changed);
}

static struct disk_request *reap_from_worker(struct disk_io *io, bool wait)
{
	pthread_mutex_lock(&io->lock);
	while (wait && STAILQ_EMPTY(&io->completed))
		pthread_cond_wait(&io->changed, &io->lock);
	struct disk_request *request = STAILQ_FIRST(&io->completed);
	if (request)
		STAILQ_REMOVE_HEAD(&io->completed, link);
	pthread_mutex_unlock(&io->lock);
	return request;
}

static struct disk_request *reap_from_ring(struct disk_io *io, bool wait)
{
	struct io_uring_cqe cqe;
	if (!ring_reap(&io->ring, &cqe, wait))
		return NULL;

	// NOLINTNEXTLINE(performance-no-int-to-ptr): it is the pointer that was queued.
	struct disk_request *request = (void *)(uintptr_t)cqe.user_data;
	request->result = cqe.res;
	return request;
}

/* A flush is never tried again: the kernel reports lost writes only once. */
static bool may_lack_room(const struct disk_request *request)
{
	int64_t size = 0, result = request->result;
	for (uint32_t i = 0; i < request->iov_count; i++)
		size += (int64_t)request->iov[i].iov_len;

	return request->op < DISK_FLUSH && (result == -ENOSPC || result == -EDQUOT ||
					    result == -EFAULT || (result >= 0 && result < size));
}

struct disk_request *disk_io_reap(struct disk_io *io, bool wait)
{
	struct disk_request *request = (io->has_ring ? reap_from_ring : reap_from_worker)(io, wait);

	while (request && may_lack_room(request) && full_store_wait())
		request->result = perform(io->fd, request);
	return request;
}
