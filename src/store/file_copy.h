/* Makes the large, sparse files of a VM, and copies them: by reflink where that is possible. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Returns a new file of `size` bytes, all hole, open for reading and writing. */
int file_create(int dir, const char *name, uint64_t size, struct error *err);

enum fill_mode {
	FILL_COPY,
	FILL_REFLINK,
	/* Copies the ranges that have many extents, so that a chain of clones does not pile them
	 * up. */
	FILL_REFLINK_COMPACT,
};

/*
 * Fills `target`, which is all hole and as large as `source`.
 *
 * It goes a range at a time, so that a guest that is writing to `source` is never held up for long.
 * Each byte is then as it was at some moment during the call.
 */
int file_fill(int source, int target, enum fill_mode mode, struct error *err);

/* Copies a range through the page cache, without waiting for any of it to reach the disk. */
int file_patch(int source, int target, uint64_t offset, uint64_t size, struct error *err);

/* Returns a new file that is a copy of `source`, which may be on another file system. */
int file_duplicate(int source, int dir, const char *name, struct error *err);
