/* Makes a VM's disk from a directory or an ext4 file, with e2fsprogs running as the client. */
#pragma once

#include <stdint.h>

#include "base/peer.h"

/*
 * Creates the disk `name` in `dir` from `path`. On entry *size is the size that the client asked
 * for, or 0 for the default. On return it is the disk's size.
 */
int rootfs_make_disk(const struct peer *peer, const char *path, int dir, const char *name,
		     uint64_t *size, struct error *err);

/* The default size of a disk whose files take `content` bytes. */
uint64_t rootfs_default_size(uint64_t content);

/* Has e2fsck repair what it safely can, as it must before a disk that was in use is grown. */
int rootfs_check(const struct peer *peer, int disk, struct error *err);

/* The names in a directory of the disk, a line each, allocated; or NULL. */
char *rootfs_list(const struct peer *peer, int disk, const char *directory, struct error *err);

/* Grows the file `disk` and its ext4 file system, which must be clean. */
int rootfs_grow(const struct peer *peer, int disk, uint64_t size, struct error *err);
