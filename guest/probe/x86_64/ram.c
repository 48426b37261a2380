#include "ram.h"

#include "cpu.h"

#define RAM_PAGE_TABLES (2 * MIB)
#define MAX_PAGES (1ull << 19) /* 1 TiB, whose tables take a little over 4 MiB */
#define E820_RAM 1

#define BOOT_PARAMS_E820_ENTRIES 0x1e8
#define BOOT_PARAMS_E820_TABLE 0x2d0

/* An entry of PVH's memory map is one of these and four more bytes. */
struct e820_entry {
	uint64_t address, size;
	uint32_t type;
} __attribute__((packed));

struct hvm_start_info {
	uint32_t magic, version, flags, nr_modules;
	uint64_t modlist_paddr, cmdline_paddr, rsdp_paddr, memmap_paddr;
	uint32_t memmap_entries;
};

static uint64_t *const directories = (uint64_t *)RAM_PAGE_TABLES;
static uint64_t page_count;

static void add_range(const struct e820_entry *range)
{
	uint64_t page = (range->address + LARGE_PAGE - 1) & -LARGE_PAGE;

	if (range->type != E820_RAM)
		return;
	for (; page + LARGE_PAGE <= range->address + range->size; page += LARGE_PAGE) {
		if (page && page_count < MAX_PAGES)
			directories[page_count++] = page | PAGE_LARGE;
	}
}

/* Pads `count` entries to whole tables, and returns the number of tables. */
static uint64_t finish_tables(volatile uint64_t *entries, uint64_t count)
{
	while (count % 512)
		entries[count++] = 0;
	return count / 512;
}

static void link_tables(uint64_t *parent, const uint64_t *tables, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++)
		parent[i] = (uintptr_t)&tables[i * 512] | PAGE_TABLE;
}

/* `boot` is an hvm_start_info if `pvh`, and a boot_params otherwise. */
void ram_map(const void *boot, bool pvh)
{
	/* The legacy hole splits the first page, but it counts, so that low offsets are addresses.
	 */
	directories[page_count++] = PAGE_LARGE;

	if (pvh) {
		const struct hvm_start_info *info = boot;

		for (uint32_t i = 0; i < info->memmap_entries; i++)
			add_range(
				(void *)(info->memmap_paddr + i * (sizeof(struct e820_entry) + 4)));
	} else {
		const uint8_t *params = boot;
		const struct e820_entry *table = (const void *)&params[BOOT_PARAMS_E820_TABLE];

		for (int i = 0; i < params[BOOT_PARAMS_E820_ENTRIES]; i++)
			add_range(&table[i]);
	}

	/* Bottom up: a table that is not linked yet is written without a trap or a TLB flush. */
	uint64_t directory_count = finish_tables(directories, page_count);
	uint64_t *pdpts = &directories[directory_count * 512];

	link_tables(pdpts, directories, directory_count);
	link_tables(&pml4[RAM_WINDOW >> 39], pdpts, finish_tables(pdpts, directory_count));
}

uint64_t ram_size(void)
{
	return page_count * LARGE_PAGE;
}

uint64_t ram_physical(uint64_t offset)
{
	return (directories[offset / LARGE_PAGE] & -LARGE_PAGE) + offset % LARGE_PAGE;
}
