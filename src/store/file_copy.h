/* Makes the large, sparse files of a VM, and copies them: by reflink where that is possible. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/*
 * Return a new file of `size` bytes, all hole, open for reading and writing. The first takes space
 * in large extents, and the second only where it is written.
 */
typedef int file_create_fn(int dir, const char *name, uint64_t size, struct error *err);
file_create_fn file_create, file_create_scattered;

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

/* The same for each `unit` whose bit is set, of files of `size` bytes. */
int file_patch_marked(int source, int target, const uint64_t *bitmap, uint64_t unit, uint64_t size,
		      struct error *err);

/* Returns a new file that is a copy of `source`, which may be on another file system. */
int file_duplicate(int source, int dir, const char *name, struct error *err);

/* The same, from one directory to another. */
int file_copy_named(int source_dir, int target_dir, const char *name, struct error *err);
