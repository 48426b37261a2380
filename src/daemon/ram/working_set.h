/*
 * The parts of RAM that a guest touched on its way to being ready. A reflink has a cold page cache,
 * so these are read into a clone, in parallel, before it runs. It is only ever a hint.
 */
#pragma once

#include "base/json.h"
#include "base/util.h"

#define WORKING_SET_MAX 64

struct working_set {
	uint32_t count;
	uint32_t chunks[WORKING_SET_MAX]; /* Of VM_MEMORY_ALIGN bytes. */
};

/* The next chunks from *page on that hold a page of the bitmap `used`. Moves *page past them. */
struct working_set working_set_from_pages(const uint64_t *used, uint64_t *page, uint64_t pages);

bool working_set_touches(const struct working_set *set, uint64_t offset, uint64_t size);

/*
 * Marks in the bitmap `pages` a page of each chunk of the file `ram` that is in the page cache,
 * for as many chunks as the host's free memory could hold again.
 */
void working_set_mark_cached(int ram, uint64_t size, uint64_t *pages);

/* Reads the chunks of the file `ram` into the page cache. */
void working_set_prefetch(const struct working_set *set, int ram, uint64_t size);

json_t *working_set_to_json(const struct working_set *set);
struct working_set working_set_from_json(const json_t *array);
