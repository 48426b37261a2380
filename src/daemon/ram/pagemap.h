/* What a VMM has mapped of its guest's RAM, from /proc/PID/pagemap. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

/* Returns a descriptor from which each page of the address space reads as a 64-bit entry. */
int pagemap_open(pid_t pid, struct error *err);

/* Marks the pages of a mapping that are the process's own copies, and unless NULL all that it uses.
 */
int pagemap_mark(int pagemap, uint64_t address, uint64_t pages, uint64_t *private, uint64_t *used,
		 struct error *err);
