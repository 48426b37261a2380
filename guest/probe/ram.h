/* All of RAM as one array, without the holes of the physical address space. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MIB (1ull << 20)
#define LARGE_PAGE (2 * MIB)

/* What lies where, by offset. The image and its page tables come first. None of this starts as
 * zeros. */
#define RAM_DISK_BUFFER (7 * MIB)
#define RAM_STAMPS (8 * MIB)
#define RAM_DATA (16 * MIB)

/* The second entry of the root page table. */
#define RAM_WINDOW (1ull << 39)

/* Maps the RAM that the loader describes, in whole 2 MiB pages. */
void ram_map(const void *boot, bool pvh);

uint64_t ram_size(void);

/* The address that a device needs. It holds to the end of the 2 MiB page. */
uint64_t ram_physical(uint64_t offset);

static inline void *ram_at(uint64_t offset)
{
	return (void *)(RAM_WINDOW + offset);
}
