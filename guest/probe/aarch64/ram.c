#include "ram.h"

#include "cpu.h"

#define GIB (1ull << 30)
#define ENTRIES 512

#define TABLE 0x3
/* A block of 1 GiB that has been accessed, with the two attributes of entry.S's MAIR. */
#define RAM_BLOCK 0x705
#define DEVICE_BLOCK (3ull << 53 | 0x401)

static uint64_t root[ENTRIES] __attribute__((aligned(4096)));
static uint64_t low[ENTRIES] __attribute__((aligned(4096)));
static uint64_t window[ENTRIES] __attribute__((aligned(4096)));
static uint64_t devices[ENTRIES] __attribute__((aligned(4096)));
static uint64_t size;

/* A range counts from the start of its GiB, although a loader may keep a little there for itself.
 */
uint64_t *ram_make_tables(void)
{
	for (unsigned i = 0; i < board.ram_ranges; i++) {
		uint64_t end = board.ram[i].address + board.ram[i].size;

		for (uint64_t at = board.ram[i].address & -GIB; at < end && size < ENTRIES * GIB;
		     at += GIB) {
			window[size / GIB] = at | RAM_BLOCK;
			size += end - at < GIB ? end - at : GIB;
		}
	}
	for (uint64_t i = 0; i < 4; i++)
		devices[i] = i * GIB | DEVICE_BLOCK;
	/* Also where it is, for the instant at which the MMU comes on. */
	low[0] = low[window[0] / GIB] = window[0];

	root[0] = (uintptr_t)low | TABLE;
	root[RAM_WINDOW >> 39] = (uintptr_t)window | TABLE;
	root[DEVICES >> 39] = (uintptr_t)devices | TABLE;
	return root;
}

/* ram_make_tables() has done it. */
void ram_map(const void *boot, bool pvh)
{
	(void)boot;
	(void)pvh;
}

uint64_t ram_size(void)
{
	return size;
}

uint64_t ram_physical(uint64_t offset)
{
	return (window[offset / GIB] & -GIB) + offset % GIB;
}
