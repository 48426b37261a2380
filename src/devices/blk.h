/* virtio-blk: a raw disk file. */
#pragma once

#include <linux/virtio_blk.h>

#include "devices/disk_io.h"
#include "devices/virtio.h"

struct blk_request {
	struct disk_request io;
	struct virtq_chain chain;
	struct buffers data;
	uint8_t *status; /* In guest RAM. */
};

struct blk {
	struct virtio_device virtio;
	struct virtio_blk_config config;
	uint64_t size;
	uint64_t *dirty; /* While tracking, the DIRTY_DISK_UNITs written; otherwise NULL. */

	struct disk_io io;
	struct watch completed;
	uint32_t in_flight;
	uint32_t requests_used; /* The rest have never been touched, and cost no memory. */
	struct disk_requests free_requests;
	struct blk_request requests[DISK_IO_DEPTH];
};

/* `blk` is zeroed. Takes `fd`, whose access mode decides whether the guest may write. */
int blk_init(struct blk *blk, struct device_host *host, uint32_t irq, int fd, struct error *err);
