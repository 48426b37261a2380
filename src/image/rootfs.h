/* Makes a VM's disk from a directory or an ext4 file, with e2fsprogs running as the client. */
#pragma once

#include <stdint.h>

#include "base/peer.h"

/* Creates `name` in `dir`. *size is what the client asked for, or 0; then the disk's size. */
int rootfs_make_disk(const struct peer *peer, const char *path, int dir, const char *name,
		     uint64_t *size, struct error *err);
