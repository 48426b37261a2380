/*
 * Frozen RAM in the directory of a snapshot or of a borrower: the base, its layers and their map.
 * Relatives hold hard links to the same files, and the last to go frees them.
 */
#pragma once

#include "daemon/ram/working_set.h"
#include "snapshot/layer_map.h"
#include "store/store.h"
#include "wire/vmm_protocol.h"

#define FILE_LAYER_MAP "layers"
#define FILE_NEW_BASE "ram.new"

#define FROZEN_BASE LAYERS_MAX

struct layer_name {
	char text[16];
};

struct layer_name layer_name(uint32_t layer);

/* Once it is open, any number of threads may use it. */
struct frozen {
	int dir;       /* The caller's. */
	uint64_t size; /* 0 until it has been opened. */
	struct layer_map map;
	int base;
	int layers[LAYERS_MAX];	      /* Open where map.stored is not 0. */
	ino_t inodes[LAYERS_MAX + 1]; /* Of each open layer; the last is that of the base. */
};

#define NO_FROZEN ((struct frozen){ .base = -1 })
void frozen_close(struct frozen *frozen);
#define auto_frozen __attribute__((cleanup(frozen_close)))

/* Opens the files for reading, having proved that nothing has changed them or can. */
int frozen_open(struct frozen *frozen, int dir, uint64_t size, struct error *err);

/* A layer that is still being written. More pages may join it, and none will leave. */
struct draft_layer {
	int dir; /* Has its file, and the frozen RAM below it. */
	uint32_t layer;
	const uint64_t *pages;
};

/* Opens the frozen RAM with `draft` over it. That is not frozen, so no guest may run on it. */
int frozen_open_draft(struct frozen *frozen, struct draft_layer draft, uint64_t size,
		      struct error *err);

/* Gives `dir` this RAM: hard links to borrow, or a flat file to own. */
int frozen_give(const struct frozen *frozen, int dir, enum ram_mode mode, struct error *err);

/*
 * Fills `target`, which is all hole, with the base and the layers' runs. The pages of the bitmap
 * `warm`, unless that is NULL, are left in its page cache.
 */
int frozen_flatten(const struct frozen *frozen, int target, const uint64_t *warm,
		   struct error *err);

/* Reads whole pages, as a guest would see them. Fails as pread_full() does. */
int frozen_read(const struct frozen *frozen, char *bytes, size_t size, uint64_t offset);

bool frozen_is_same(const struct frozen *a, const struct frozen *b);

/* Whether any of the files has lost its last link, so that holding it open wastes space. */
bool frozen_is_removed(const struct frozen *frozen);

/* Has a VMM map the files. `had` is what the VMM has mapped already, or NULL. */
int frozen_lend(const struct frozen *frozen, const struct frozen *had, int vmm, struct error *err);

/*
 * Has the VMM from which `layer` was captured map that file in the background, in place of its
 * private pages. A VMM older than version 0.3 cannot, and just keeps those pages.
 */
void frozen_lend_later(const struct frozen *frozen, uint32_t layer, int vmm);

void frozen_prefetch(const struct frozen *frozen, const struct working_set *set);

/* Replaces the map in `dir` atomically. */
int frozen_write_map(int dir, struct layer_map *map, struct error *err);

/* Makes the flat RAM file in `dir`, which nothing will write again, a base with no layers. */
int frozen_make(int dir, bool durable, struct error *err);

/* Removes the files in `dir` that its map does not name, or with `all` every one but the base. */
void frozen_sweep(int dir, uint64_t size, bool all);
