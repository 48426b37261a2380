#include "snapshot/layer_map.h"

#include "base/bitmap.h"
#include "snapshot/state.h"

/* A new run can split an old one. */
#define MAP_RUNS_MAX (MAP_RUNS_FULL + 2 * LAYER_RUNS_MAX)

/* Copying a gap of this many pages is always cheaper than mapping another run. */
#define NARROW_GAP 1

void layer_map_free(struct layer_map *map)
{
	free(map->runs);
	*map = (struct layer_map){ 0 };
}

static void transfer_counts(struct layer_map *map, struct state *state)
{
	state_section(state, "LAYR", 0);
	state_field(state, map->stored);
	state_field(state, map->count);
}

static void transfer_run(struct layer_run *run, struct state *state)
{
	state_field(state, run->first);
	state_field(state, run->pages);
	state_field(state, run->layer);
}

static bool load_runs(struct layer_map *map, struct state *state, uint64_t pages)
{
	uint64_t end = 0;

	for (struct layer_run *run = map->runs; run < map->runs + map->count; run++) {
		transfer_run(run, state);
		if (run->first < end || run->pages == 0 || run->layer >= LAYERS_MAX ||
		    !map->stored[run->layer])
			return false;
		end = (uint64_t)run->first + run->pages;
	}
	return end <= pages;
}

int layer_map_read(struct layer_map *map, int fd, uint64_t pages, struct error *err)
{
	auto_state struct state state = { 0 };
	struct layer_map loaded = { 0 };

	if (state_read(&state, fd, err) < 0)
		return err->code == EBADMSG ? error_set(err, EBADMSG, "its layer map is corrupt")
					    : error_result(err);
	transfer_counts(&loaded, &state);
	if (loaded.count > MAP_RUNS_MAX)
		return error_set(err, EBADMSG, "its layer map has too many runs");

	loaded.runs = calloc(loaded.count + 1, sizeof(*loaded.runs));
	if (!loaded.runs)
		return error_errno(err, "reading its layer map");
	if (!load_runs(&loaded, &state, pages) || state_result(&state, err) < 0) {
		layer_map_free(&loaded);
		return error_set(err, EBADMSG, "its layer map has an impossible run");
	}
	*map = loaded;
	return 0;
}

int layer_map_write(struct layer_map *map, int fd, struct error *err)
{
	auto_state struct state state = { 0 };

	transfer_counts(map, &state);
	for (uint32_t i = 0; i < map->count; i++)
		transfer_run(&map->runs[i], &state);
	return state_write(&state, fd, err);
}

uint32_t layer_map_depth(const struct layer_map *map)
{
	uint32_t depth = 0;
	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		depth += map->stored[i] > 0;
	return depth;
}

uint32_t layer_map_unused(const struct layer_map *map)
{
	uint32_t layer = 0;
	while (layer < LAYERS_MAX && map->stored[layer])
		layer++;
	return layer;
}

static int compare_with_run(const void *key, const void *element)
{
	uint32_t page = *(const uint32_t *)key;
	const struct layer_run *run = element;
	return page < run->first ? -1 : page - run->first >= run->pages;
}

const struct layer_run *layer_map_find(const struct layer_map *map, uint32_t page)
{
	return map->count
		       ? bsearch(&page, map->runs, map->count, sizeof(*map->runs), compare_with_run)
		       : NULL;
}

bool layer_map_covers(const struct layer_map *map, const struct layer_map *other)
{
	for (uint32_t i = 0; i < other->count; i++) {
		const struct layer_run *run = &other->runs[i];
		for (uint32_t page = run->first; page < run->first + run->pages;) {
			const struct layer_run *cover = layer_map_find(map, page);
			if (!cover)
				return false;
			page = cover->first + cover->pages;
		}
	}
	return true;
}

void layer_map_mark(const struct layer_map *map, uint64_t *bitmap)
{
	for (uint32_t i = 0; i < map->count; i++)
		bitmap_mark(bitmap, 1, map->runs[i].first, map->runs[i].pages);
}

static uint64_t count_runs(const uint64_t *bitmap, uint64_t pages)
{
	uint64_t count = 0;
	for (uint64_t first, end = 0; bitmap_next_run(bitmap, pages, &first, &end);)
		count++;
	return count;
}

static void append(struct layer_map *map, uint64_t first, uint64_t end, uint32_t layer,
		   uint32_t stored)
{
	map->runs[map->count++] =
		(struct layer_run){ (uint32_t)first, (uint32_t)(end - first), layer };
	map->stored[layer] = stored;
}

/* Appends the parts of `old` that lie from `from` to `to`. *next is its first run that may. */
static void keep(struct layer_map *map, const struct layer_map *old, uint32_t *next, uint64_t from,
		 uint64_t to)
{
	for (; *next < old->count; ++*next) {
		const struct layer_run *run = &old->runs[*next];
		uint64_t first = MAX(run->first, from);
		uint64_t end = (uint64_t)run->first + run->pages;

		if (first < MIN(end, to))
			append(map, first, MIN(end, to), run->layer, old->stored[run->layer]);
		if (end > to)
			return;
	}
}

int layer_map_add(struct layer_map *map, uint32_t layer, const uint64_t *bitmap, uint64_t pages,
		  struct error *err)
{
	size_t most = map->count + 2 * count_runs(bitmap, pages);
	struct layer_map sum = { .runs = calloc(most + 1, sizeof(*sum.runs)) };
	if (!sum.runs)
		return error_errno(err, "adding a layer");

	uint32_t next = 0;
	uint64_t from = 0;
	for (uint64_t first, end = 0; bitmap_next_run(bitmap, pages, &first, &end); from = end) {
		keep(&sum, map, &next, from, first);
		append(&sum, first, end, layer, sum.stored[layer] + (uint32_t)(end - first));
	}
	keep(&sum, map, &next, from, pages);

	layer_map_free(map);
	*map = sum;
	return 0;
}

/* Returns how many runs are left. */
static uint64_t fill_gaps(uint64_t *held, uint64_t *more, uint64_t pages, uint64_t widest)
{
	uint64_t count = 0;

	for (uint64_t first, end = 0, gap = 0; bitmap_next_run(held, pages, &first, &end);
	     gap = end) {
		if (count == 0 || first - gap > widest) {
			count++;
		} else {
			bitmap_mark(held, 1, gap, first - gap);
			bitmap_mark(more, 1, gap, first - gap);
		}
	}
	return count;
}

void layer_grow(uint64_t *held, uint64_t *more, uint64_t pages)
{
	for (uint64_t i = 0; i < bitmap_words(pages, 1); i++)
		held[i] |= more[i];

	uint64_t widest = NARROW_GAP;
	while (fill_gaps(held, more, pages, widest) > LAYER_RUNS_MAX)
		widest += widest / 4 + 1;
}
