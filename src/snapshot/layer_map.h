/*
 * Which frozen file each page of borrowed RAM comes from. A page is at the same offset in all of
 * them; one that no run names is the base's. docs/store.md describes the file.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define LAYERS_MAX 16

/*
 * Each run is a mapping in each VM, which takes a few microseconds to make. A layer has at most
 * this many, and none is added to a map that has more.
 */
#define LAYER_RUNS_MAX 4096

struct layer_run {
	uint32_t first;
	uint32_t pages;
	uint32_t layer;
};

/* A zeroed map has no layers. */
struct layer_map {
	uint32_t stored[LAYERS_MAX]; /* The pages in each layer's file; 0 if no run names it. */
	uint32_t count;
	struct layer_run *runs; /* In order, and apart. */
};

void layer_map_free(struct layer_map *map);

/* The file is untrusted. Fails with EBADMSG unless it is a map of RAM that has `pages`. */
int layer_map_read(struct layer_map *map, int fd, uint64_t pages, struct error *err);
int layer_map_write(struct layer_map *map, int fd, struct error *err);

uint32_t layer_map_depth(const struct layer_map *map);

/* The first layer that is not in use, or LAYERS_MAX. */
uint32_t layer_map_unused(const struct layer_map *map);

/* The run that has `page`, or NULL. */
const struct layer_run *layer_map_find(const struct layer_map *map, uint32_t page);

/* Whether every page that comes from a layer in `other` does so in `map`. */
bool layer_map_covers(const struct layer_map *map, const struct layer_map *other);

/* Sets the bits of the pages that come from a layer. */
void layer_map_mark(const struct layer_map *map, uint64_t *bitmap);

/* Has the pages of `bitmap` come from the unused `layer`, and drops the layers that this hides. */
int layer_map_add(struct layer_map *map, uint32_t layer, const uint64_t *bitmap, uint64_t pages,
		  struct error *err);

/*
 * Grows the pages of a layer, `held`, by `more`, then by the narrowest gaps until they make at most
 * LAYER_RUNS_MAX runs. The gaps are added to `more` too.
 */
void layer_grow(uint64_t *held, uint64_t *more, uint64_t pages);
