/* Makes a VM's disk from a directory or an ext4 file, with e2fsprogs running as the client. */
#pragma once

#include <stdint.h>

#include "base/peer.h"

/* Creates `name` in `dir`. *size is what the client asked for, or 0; then the disk's size. */
int rootfs_make_disk(const struct peer *peer, const char *path, int dir, const char *name,
		     uint64_t *size, struct error *err);

/* For files that take `content` bytes. */
uint64_t rootfs_default_size(uint64_t content);

/* Grows a file, and the clean file system in it. */
int rootfs_grow(const struct peer *peer, int disk, uint64_t size, struct error *err);
