/* virtio-blk: a raw disk file. */
#pragma once

#include <linux/virtio_blk.h>

#include "devices/virtio.h"
#include "devices/write_behind.h"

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
	/* While tracking, a bit for each DIRTY_DISK_UNIT written; otherwise NULL. */
	uint64_t *dirty;

	struct disk_io io;
	struct write_behind behind;
	struct watch completed;
	uint32_t in_flight;
	/* Entries of `requests` beyond this count are untouched, and cost no memory. */
	uint32_t requests_used;
	struct disk_requests free_requests;
	struct blk_request requests[DISK_IO_DEPTH];
};

/*
 * `blk` must be zeroed. Takes ownership of `fd`, whose access mode decides whether the guest may
 * write.
 */
int blk_init(struct blk *blk, struct device_host *host, uint32_t irq, int fd, struct error *err);
