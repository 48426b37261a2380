/*
 * Keeps little of a disk dirty in the host's page cache, because a reflink must first write all of
 * that back. Write-back starts as soon as some writes have completed, and a guest that outruns the
 * host's disk is made to wait for it.
 */
#pragma once

#include "devices/disk_io.h"

struct write_behind {
	bool is_on;
	bool is_writing;
	bool has_failed;	   /* Since the guest's last flush. */
	uint32_t flushes;	   /* The guest's that are in flight. */
	uint64_t in_flight, dirty; /* In bytes. `dirty` leaves out what is being written back. */
	struct disk_request request;
};

/* Whether to start no more of the guest's requests until one of any kind has completed. */
bool write_behind_is_full(const struct write_behind *behind);

/* Call these for each of the guest's requests, whose data has `size` bytes. */
void write_behind_started(struct write_behind *behind, enum disk_op op, uint64_t size);
void write_behind_completed(struct write_behind *behind, enum disk_op op, uint64_t size);

/* Returns the next of the guest's requests that has completed, as disk_io_reap() does. */
struct disk_request *write_behind_reap(struct write_behind *behind, struct disk_io *io, bool wait);

/* Starts a write-back, if one is due. */
void write_behind_start(struct write_behind *behind, struct disk_io *io);
