/*
 * Records which frozen file each page of borrowed RAM comes from: the base file, or one of the
 * layers above it. A page has the same offset in every file. A page that is in no run comes from
 * the base. docs/store.md describes the map's file.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define LAYERS_MAX 16

/*
 * Each run costs every VM two mappings, which take some microseconds to make. A layer has at most
 * LAYER_RUNS_MAX runs, and no layer is added to a map that has more than MAP_RUNS_FULL. That keeps
 * a VMM well below Linux's default limit of 65,530 mappings.
 */
#define LAYER_RUNS_MAX 4096
#define MAP_RUNS_FULL 16384

struct layer_run {
	uint32_t first;
	uint32_t pages;
	uint32_t layer;
};

/* A zeroed map has no layers. */
struct layer_map {
	/* The page count of each layer's file; 0 if no run uses the layer. */
	uint32_t stored[LAYERS_MAX];
	uint32_t count;
	struct layer_run *runs; /* Sorted, and not overlapping. */
};

void layer_map_free(struct layer_map *map);

/* The file is untrusted. Fails with EBADMSG unless it is a valid map for RAM of `pages` pages. */
int layer_map_read(struct layer_map *map, int fd, uint64_t pages, struct error *err);
int layer_map_write(struct layer_map *map, int fd, struct error *err);

uint32_t layer_map_depth(const struct layer_map *map);

/* The first layer that is not in use, or LAYERS_MAX. */
uint32_t layer_map_unused(const struct layer_map *map);

/* The run that has `page`, or NULL. */
const struct layer_run *layer_map_find(const struct layer_map *map, uint32_t page);

/* Whether every page that comes from a layer in `other` also comes from a layer in `map`. */
bool layer_map_covers(const struct layer_map *map, const struct layer_map *other);

/* Sets the bits of the pages that come from a layer. */
void layer_map_mark(const struct layer_map *map, uint64_t *bitmap);

/*
 * Makes the pages in `bitmap` come from `layer`, which must be unused. Drops any older layer that
 * then supplies no page.
 */
int layer_map_add(struct layer_map *map, uint32_t layer, const uint64_t *bitmap, uint64_t pages,
		  struct error *err);

/*
 * `held` and `more` are bitmaps of pages. Adds `more` to `held`, the pages of a layer. Then fills
 * the narrowest gaps in `held` until it has at most LAYER_RUNS_MAX runs. The pages of the filled
 * gaps are added to `more` too.
 */
void layer_grow(uint64_t *held, uint64_t *more, uint64_t pages);
