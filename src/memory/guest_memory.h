/*
 * Guest RAM: one shared mapping of the VM's own file, and the only way from a guest address to a
 * pointer. The guest sees the first 3 GiB of the file at address 0 and the rest at 4 GiB.
 *
 * The guest can change its RAM at any time: copy a value out once, then check the copy.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define MEMORY_HOLE_START UINT64_C(0xc0000000)
#define MEMORY_HOLE_END UINT64_C(0x100000000)

struct guest_memory {
	uint8_t *base;
	uint64_t size;
	uint64_t low_size; /* The part below the hole. */
	uint64_t *dirty;   /* While tracking, the pages that the VMM has written; otherwise NULL. */
};

/* Maps all of `fd`, which the caller may then close, for the life of the process. */
int guest_memory_map(struct guest_memory *memory, int fd, struct error *err);

/* A pointer to `size` bytes at guest-physical `address`, or NULL unless all of them are RAM. */
void *guest_memory_at(const struct guest_memory *memory, uint64_t address, uint64_t size);

/* KVM's dirty log misses the VMM's own writes: report each, after making it, under the VM's lock.
 */
void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t size);
