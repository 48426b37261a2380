#include "devices/blk.h"

#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "wire/vmm_protocol.h"

#define SECTOR_SIZE 512
#define MAX_REQUEST_SIZE GIB

static struct blk *to_blk(struct virtio_device *device)
{
	return container_of(device, struct blk, virtio);
}

static struct blk_request *request_get(struct blk *blk)
{
	struct disk_request *io = STAILQ_FIRST(&blk->free_requests);
	if (io) {
		STAILQ_REMOVE_HEAD(&blk->free_requests, link);
		return container_of(io, struct blk_request, io);
	}
	return blk->requests_used < DISK_IO_DEPTH ? &blk->requests[blk->requests_used++] : NULL;
}

static void request_put(struct blk *blk, struct blk_request *request)
{
	STAILQ_INSERT_HEAD(&blk->free_requests, &request->io, link);
}

static void finish(struct blk *blk, struct blk_request *request, uint8_t status, uint64_t read)
{
	*request->status = status;
	guest_memory_written(blk->virtio.host->memory, request->status, 1);
	virtq_push(&blk->virtio.queues[0], request->chain.head, (uint32_t)read + 1);
	request_put(blk, request);
}

/* Writes are reported now, so that none can land after a copy that believes it has seen them. */
static void complete(struct blk *blk, struct disk_request *io)
{
	struct blk_request *request = container_of(io, struct blk_request, io);
	bool whole = io->result == (int64_t)request->data.size;

	if (io->op == DISK_READ)
		buffers_written(&request->data, blk->virtio.host->memory);
	else if (io->op == DISK_WRITE && blk->dirty)
		bitmap_mark(blk->dirty, DIRTY_DISK_UNIT, io->offset, request->data.size);

	write_behind_completed(&blk->behind, io->op, request->data.size);
	blk->in_flight--;
	finish(blk, request, whole ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR,
	       whole && io->op == DISK_READ ? request->data.size : 0);
}

static bool within_disk(const struct blk *blk, uint64_t sector, uint64_t size)
{
	return size % SECTOR_SIZE == 0 && size <= MAX_REQUEST_SIZE &&
	       sector <= blk->config.capacity &&
	       size / SECTOR_SIZE <= blk->config.capacity - sector;
}

/* Returns VIRTIO_BLK_S_OK if the request is now in flight, and otherwise its status. */
static uint8_t start(struct blk *blk, struct blk_request *request)
{
	struct virtio_blk_outhdr header;
	if (!buffers_read(&request->chain.in, &header, sizeof(header)))
		return VIRTIO_BLK_S_IOERR;

	enum disk_op op;
	switch (header.type) {
	case VIRTIO_BLK_T_IN:
		op = DISK_READ;
		request->data = request->chain.out;
		break;
	case VIRTIO_BLK_T_OUT:
		op = DISK_WRITE;
		request->data = request->chain.in;
		break;
	case VIRTIO_BLK_T_FLUSH:
		op = DISK_FLUSH;
		request->data = (struct buffers){ 0 };
		header.sector = 0;
		break;
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
	if (!within_disk(blk, header.sector, request->data.size))
		return VIRTIO_BLK_S_IOERR;

	request->io = (struct disk_request){
		.op = op,
		.iov = request->data.iov,
		.iov_count = request->data.count,
		.offset = header.sector * SECTOR_SIZE,
	};
	disk_io_queue(&blk->io, &request->io);
	write_behind_started(&blk->behind, op, request->data.size);
	blk->in_flight++;
	return VIRTIO_BLK_S_OK;
}

/* The status is the last writable byte, wherever the driver has split the buffers. */
static bool split_off_status(struct blk_request *request)
{
	struct buffers *out = &request->chain.out;
	if (out->size == 0)
		return false;

	const struct iovec *last = &out->iov[out->count - 1];
	while (last->iov_len == 0)
		last--;
	request->status = (uint8_t *)last->iov_base + last->iov_len - 1;
	buffers_truncate(out, out->size - 1);
	return true;
}

/* Returns whether to look for another request. When no more may start, a completion does. */
static bool serve_one(struct blk *blk)
{
	struct virtq *queue = &blk->virtio.queues[0];
	struct blk_request *request = write_behind_is_full(&blk->behind) ? NULL : request_get(blk);
	if (!request)
		return false;

	bool popped = virtq_pop(queue, &request->chain);
	if (!popped || !split_off_status(request)) {
		queue->broken |= popped;
		request_put(blk, request);
		return false;
	}

	uint8_t status = start(blk, request);
	if (status != VIRTIO_BLK_S_OK)
		finish(blk, request, status, 0);
	return true;
}

static void notify(struct virtio_device *device, uint32_t queue)
{
	struct blk *blk = to_blk(device);
	int budget = VIRTQ_MAX_SIZE;

	while (budget > 0 && serve_one(blk))
		budget--;
	disk_io_submit(&blk->io);
	if (budget == 0)
		virtio_kick(device, queue);
}

static void reap(struct blk *blk, bool wait)
{
	if (blk->in_flight == DISK_IO_DEPTH || write_behind_is_full(&blk->behind))
		virtio_kick(&blk->virtio, 0);

	struct disk_request *io;
	while ((io = write_behind_reap(&blk->behind, &blk->io, wait && blk->in_flight > 0)))
		complete(blk, io);
	write_behind_start(&blk->behind, &blk->io);
	virtio_announce(&blk->virtio);
}

static void on_completed(struct watch *watch, uint32_t events)
{
	(void)events;
	reap(container_of(watch, struct blk, completed), false);
}

static void drain(struct virtio_device *device)
{
	reap(to_blk(device), true);
}

static void transfer(struct virtio_device *device, struct state *state)
{
	uint64_t size = to_blk(device)->size;
	state_field(state, size);
	state_require(state, size == to_blk(device)->size, "another disk size");
}

static const struct virtio_ops blk_ops = {
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.busy_queues = 1,
	.features = 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_FLUSH,
	.notify = notify,
	.drain = drain,
	.transfer = transfer,
};

int blk_init(struct blk *blk, struct device_host *host, uint32_t irq, int fd, struct error *err)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return error_errno(err, "examining the disk file");
	if (virtio_init(&blk->virtio, &blk_ops, host, irq, err) < 0 ||
	    disk_io_init(&blk->io, fd, err) < 0)
		return error_result(err);

	if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
		blk->virtio.more_features = 1 << VIRTIO_BLK_F_RO;
	blk->size = (uint64_t)status.st_size;
	blk->config.capacity = blk->size / SECTOR_SIZE;
	blk->config.seg_max = VIRTQ_MAX_SEGMENTS - 2; /* Less the header and the status. */
	blk->virtio.config = &blk->config;
	blk->virtio.config_size = sizeof(blk->config);
	STAILQ_INIT(&blk->free_requests);

	blk->completed = (struct watch){ blk->io.completed_fd, on_completed };
	return loop_add(host->loop, &blk->completed, EPOLLIN | EPOLLET, err);
}
