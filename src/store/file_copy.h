/* Makes the large, sparse files of a VM, and copies them: by reflink where that is possible. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/*
 * Return a new sparse file of `size` bytes, open for reading and writing. file_create() has space
 * allocated in large extents, and file_create_scattered() only where the file is written. With no
 * `name` the file has none, which every file system that has reflinks allows.
 */
typedef int file_create_fn(int dir, const char *name, uint64_t size, struct error *err);
file_create_fn file_create, file_create_scattered;

/* The first offset from `offset` on that may hold anything but zeros, or UINT64_MAX. */
uint64_t file_find_data(int fd, uint64_t offset);

enum fill_mode {
	FILL_COPY,
	FILL_REFLINK,
	/*
	 * Reflinks, but copies any range that has many extents, so that fragmentation does not
	 * build up along a chain of clones.
	 */
	FILL_REFLINK_COMPACT,
};

/*
 * Copies `source` into `target`, which has the same size and is one hole.
 *
 * The copy proceeds a range at a time, so that a guest that is writing to `source` is never held up
 * for long. Each byte of `target` is what `source` held at some moment during the call. The
 * copy ends early if it is cancelled (base/cancel.h).
 */
int file_fill(int source, int target, enum fill_mode mode, struct error *err);

/* Copies a range through the page cache, without waiting for any of it to reach the disk. */
int file_patch(int source, int target, uint64_t offset, uint64_t size, struct error *err);

/* Calls file_patch() for each `unit` bytes whose bit is set. Both files have `size` bytes. */
int file_patch_marked(int source, int target, const uint64_t *bitmap, uint64_t unit, uint64_t size,
		      struct error *err);

/* Returns a new file that is a copy of `source`, which may be on another file system. */
int file_duplicate(int source, int dir, const char *name, struct error *err);

/* Copies the file `name` from one directory to another, as file_duplicate() does. */
int file_copy_named(int source_dir, int target_dir, const char *name, struct error *err);
