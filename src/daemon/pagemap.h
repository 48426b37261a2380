/* What a VMM has mapped of its guest's RAM, from /proc/PID/pagemap. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

/* Returns a descriptor from which each page of the address space reads as a 64-bit entry. */
int pagemap_open(pid_t pid, struct error *err);

/* Sets the bit of each page from `address` on that the process has a copy of its own of. */
int pagemap_mark_private(pid_t pid, uint64_t address, uint64_t pages, uint64_t *bitmap,
			 struct error *err);
