#include "devices/rng.h"

#include <linux/virtio_ids.h>
#include <sys/random.h>

#include "base/util.h"

static void notify(struct virtio_device *rng, uint32_t index)
{
	struct virtq *queue = &rng->queues[index];
	struct virtq_chain chain;

	for (int i = 0; i < VIRTQ_MAX_SIZE; i++) {
		if (!virtq_pop(queue, &chain))
			return;

		/* The most that getrandom() never cuts short. */
		uint8_t bytes[256];
		ssize_t size = getrandom(bytes, MIN(sizeof(bytes), chain.out.size), 0);
		size = MAX(size, 0);
		buffers_write(&chain.out, rng->host->memory, bytes, (size_t)size);
		virtq_push(queue, chain.head, (uint32_t)size);
	}
	virtio_kick(rng, index);
}

static const struct virtio_ops rng_ops = {
	.id = VIRTIO_ID_RNG,
	.queue_count = 1,
	.notify = notify,
};

int rng_init(struct virtio_device *rng, struct device_host *host, uint32_t irq, struct error *err)
{
	return virtio_init(rng, &rng_ops, host, irq, err);
}
