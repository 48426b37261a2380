#include "devices/balloon.h"

#include <linux/virtio_ids.h>

#include "base/util.h"

/* After the inflate and deflate queues; those of features that are not offered take no number. */
#define QUEUE_REPORTING 2

/* Punching a hole waits for the disk, and the other devices wait for that. */
#define DISCARD_STEP (4 * MIB)

static struct balloon *to_balloon(struct virtio_device *device)
{
	return container_of(device, struct balloon, virtio);
}

/* A report is a hint, so a pause need not wait for the rest of it. */
static void finish_report(struct virtio_device *device)
{
	struct balloon *balloon = to_balloon(device);

	if (balloon->has_report)
		virtq_push(&device->queues[QUEUE_REPORTING], balloon->report.head, 0);
	balloon->has_report = false;
}

static void drain(struct virtio_device *device)
{
	finish_report(device);
	virtio_announce(device);
}

static void notify(struct virtio_device *device, uint32_t queue)
{
	struct balloon *balloon = to_balloon(device);
	struct buffers *pages = &balloon->report.out;

	if (queue != QUEUE_REPORTING)
		return;
	if (!balloon->has_report && !virtq_pop(&device->queues[queue], &balloon->report))
		return;
	balloon->has_report = true;

	uint64_t size = pages->count ? MIN(pages->iov->iov_len, DISCARD_STEP) : 0;
	if (size) {
		guest_memory_discard(device->host->memory, pages->iov->iov_base, size);
		buffers_read(pages, NULL, size);
	}
	if (size == 0 || pages->size == 0)
		finish_report(device);
	virtio_kick(device, queue);
}

static const struct virtio_ops balloon_ops = {
	.id = VIRTIO_ID_BALLOON,
	.queue_count = 3,
	.features = 1 << VIRTIO_BALLOON_F_REPORTING,
	.notify = notify,
	.drain = drain,
};

int balloon_init(struct balloon *balloon, struct device_host *host, uint32_t irq, struct error *err)
{
	if (virtio_init(&balloon->virtio, &balloon_ops, host, irq, err) < 0)
		return error_result(err);
	balloon->virtio.config = &balloon->config;
	balloon->virtio.config_size = sizeof(balloon->config);
	return 0;
}
