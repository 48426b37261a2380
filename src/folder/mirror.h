/*
 * Makes one directory a copy of another, which may be changing. Each call copies only what has
 * changed since the last. Hard links become separate files, and devices are left out.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct mirror {
	int source, target;
	const char *entry;  /* The only name to copy, or NULL. */
	dev_t store_device; /* The store is left out, should it be inside the source. */
	ino_t store_inode;
	void *copied; /* Starts as NULL. */
};

int mirror_update(struct mirror *mirror, struct error *err);
