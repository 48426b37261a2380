/*
 * Guest RAM, and the only way from a guest address to a pointer. The guest sees its first 3 GiB at
 * address 0 and the rest at 4 GiB. RAM is either the VM's own file, mapped shared, or borrowed from
 * frozen files, mapped private (docs/memory.md). Its address in this process never changes.
 *
 * The guest can change its RAM at any time: copy a value out once, then check the copy.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "wire/vmm_protocol.h"

#define MEMORY_HOLE_START UINT64_C(0xc0000000)
#define MEMORY_HOLE_END UINT64_C(0x100000000)

struct guest_memory {
	uint8_t *base;
	uint64_t size;
	uint64_t low_size; /* The part below the hole. */
	enum ram_mode mode;
	void *retired;	 /* The previous mapping of RAM, which has yet to be unmapped; or NULL. */
	uint64_t *dirty; /* While tracking, the pages that the VMM has written; otherwise NULL. */
};

/* Reserves the address range, for the life of the process. No RAM is mapped there yet. */
int guest_memory_reserve(struct guest_memory *memory, uint64_t size, struct error *err);

/*
 * These replace all of RAM, or some runs of borrowed RAM, with the same offsets of `fd`, which the
 * caller may then close. Nothing may be using RAM meanwhile.
 */
int guest_memory_map(struct guest_memory *memory, int fd, enum ram_mode mode, struct error *err);
int guest_memory_map_layer(struct guest_memory *memory, int fd, const struct page_runs *runs,
			   struct error *err);

/* Makes the checks of guest_memory_map_layer(), and maps nothing. */
int guest_memory_check_layer(const struct guest_memory *memory, int fd,
			     const struct page_runs *runs, struct error *err);

/*
 * Maps one run from `fd`, which has passed guest_memory_check_layer(). Pages that are marked in
 * `dirty` keep their contents.
 */
int guest_memory_remap(struct guest_memory *memory, int fd, struct page_run run, bool is_base,
		       struct error *err);

/* The same for a file that is to be own RAM. The pages that are marked in `dirty` are written to
 * it. */
int guest_memory_own(struct guest_memory *memory, int fd, struct page_run run, struct error *err);

/*
 * Unmaps the previous mapping of RAM, which is left in place so that the pause does not wait for
 * it. Call this once the guest runs again. Afterwards no replaced file is mapped.
 */
void guest_memory_unmap_retired(struct guest_memory *memory);

/* Keeps guest RAM out of core dumps. The cost grows with the number of mappings. */
void guest_memory_hide(const struct guest_memory *memory);

int guest_memory_populate(const struct guest_memory *memory, const struct page_runs *runs,
			  bool for_writing, struct error *err);

/* Copies runs of RAM to the same offsets of `fd`. */
int guest_memory_save(const struct guest_memory *memory, int fd, const struct page_runs *runs,
		      struct error *err);

/* Gives the whole pages of a range back to the host. What they then read as is undefined. */
void guest_memory_discard(const struct guest_memory *memory, void *pointer, uint64_t size);

/* A pointer to `size` bytes at guest-physical `address`, or NULL unless all of them are RAM. */
void *guest_memory_at(const struct guest_memory *memory, uint64_t address, uint64_t size);

/*
 * KVM's dirty log misses the VMM's own writes to guest RAM. Report each one here, after making it,
 * while holding the VM's lock.
 */
void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t size);
