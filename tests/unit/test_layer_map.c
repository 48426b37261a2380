#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "snapshot/layer_map.h"

#include <cmocka.h>

#define PAGES 65536
#define WORDS (PAGES / 64)
#define BASE 0xff

static struct layer_map map;
static struct error err;
static unsigned short seed[3];

/* The model: each page's layer, and how many pages each layer was made with. */
static uint8_t owners[PAGES];
static uint32_t sizes[LAYERS_MAX];

static int set_up(void **state)
{
	(void)state;
	memset(owners, BASE, sizeof(owners));
	memcpy(seed, (unsigned short[]){ 1, 2, 3 }, sizeof(seed));
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	layer_map_free(&map);
	return 0;
}

static uint32_t below(uint32_t limit)
{
	return (uint32_t)nrand48(seed) % limit;
}

/* From nothing to all of RAM, in runs that may touch either end. */
static void randomise(uint64_t *bitmap)
{
	uint32_t longest = 1U << below(4) * below(6);
	uint32_t count = below(1 + MIN(1U << below(16), 4 * PAGES / longest));

	memset(bitmap, 0, WORDS * sizeof(*bitmap));
	while (count--) {
		uint32_t first = below(50) ? below(PAGES) : below(2) * (PAGES - 1);
		uint32_t pages = 1 + below(longest);
		bitmap_mark(bitmap, 1, first, MIN(pages, PAGES - first));
	}
}

static uint32_t count_runs(const uint64_t *bitmap)
{
	uint32_t count = 0;
	for (uint32_t page = 0; page < PAGES; page++)
		count += bitmap_test(bitmap, page) && !(page && bitmap_test(bitmap, page - 1));
	return count;
}

static void add(uint32_t layer, const uint64_t *bitmap)
{
	assert_int_equal(layer_map_add(&map, layer, bitmap, PAGES, &err), 0);
	sizes[layer] = (uint32_t)bitmap_count(bitmap, WORDS);
	for (uint32_t page = 0; page < PAGES; page++)
		if (bitmap_test(bitmap, page))
			owners[page] = (uint8_t)layer;
}

static void assert_matches_the_model(void)
{
	static uint8_t found[PAGES];
	uint32_t end = 0, depth = 0;

	memset(found, BASE, sizeof(found));
	for (const struct layer_run *run = map.runs; run < map.runs + map.count; run++) {
		assert_true(run->first >= end && run->pages > 0);
		assert_false(end && run->first == end && run->layer == run[-1].layer);
		memset(found + run->first, (int)run->layer, run->pages);
		end = run->first + run->pages;
	}
	assert_int_equal(memcmp(found, owners, PAGES), 0);

	for (int layer = 0; layer < LAYERS_MAX; layer++) {
		bool visible = memchr(owners, layer, PAGES);
		assert_int_equal(map.stored[layer], visible ? sizes[layer] : 0);
		depth += visible;
	}
	assert_int_equal(layer_map_depth(&map), depth);
}

static int file_of(struct layer_map *saved)
{
	int fd = memfd_create("layers", MFD_CLOEXEC);
	assert_int_equal(layer_map_write(saved, fd, &err), 0);
	return fd;
}

static void write_and_read_back(void)
{
	auto_fd int fd = file_of(&map);
	layer_map_free(&map);
	assert_int_equal(layer_map_read(&map, fd, PAGES, &err), 0);
}

/* Within the daemon's limits, so every map that comes of it must also load. */
static void random_layers_match_a_page_by_page_model(void **state)
{
	uint64_t held[WORDS], more[WORDS];

	for (int round = 0; round < 400; round++) {
		if (map.count > MAP_RUNS_FULL || layer_map_unused(&map) == LAYERS_MAX) {
			tear_down(state);
			memset(owners, BASE, sizeof(owners));
		}
		uint32_t layer = layer_map_unused(&map);
		assert_null(memchr(owners, (int)layer, PAGES));

		memset(held, 0, sizeof(held));
		randomise(more);
		layer_grow(held, more, PAGES);
		add(layer, held);
		assert_matches_the_model();
		write_and_read_back();
		assert_matches_the_model();
	}
}

static void a_layer_of_the_marked_pages_replaces_all_the_others(void **state)
{
	(void)state;
	uint64_t bitmap[WORDS];

	for (uint32_t layer = 0; layer < LAYERS_MAX - 1; layer++) {
		memset(bitmap, 0, sizeof(bitmap));
		bitmap_mark(bitmap, 1, layer * UINT64_C(100), 1 + below(200));
		add(layer, bitmap);
	}
	memset(bitmap, 0, sizeof(bitmap));
	layer_map_mark(&map, bitmap);
	for (uint32_t page = 0; page < PAGES; page++)
		assert_true(bitmap_test(bitmap, page) == (owners[page] != BASE));

	add(layer_map_unused(&map), bitmap);
	assert_matches_the_model();
	assert_int_equal(layer_map_depth(&map), 1);
	assert_int_equal(layer_map_unused(&map), 0);
}

/* A page that is held but was never asked for would be mapped from a hole in the layer's file. */
static void growing_caps_the_runs_and_asks_for_every_page_that_it_adds(void **state)
{
	(void)state;
	uint64_t held[WORDS], before[WORDS], dirty[WORDS], more[WORDS];

	for (int round = 0; round < 300; round++) {
		if (round % 3 == 0)
			memset(held, 0, sizeof(held));
		randomise(dirty);
		memcpy(before, held, sizeof(held));
		memcpy(more, dirty, sizeof(more));
		layer_grow(held, more, PAGES);

		assert_in_range(count_runs(held), 0, LAYER_RUNS_MAX);
		for (uint32_t i = 0; i < WORDS; i++) {
			assert_true(held[i] == (before[i] | more[i]));
			assert_true(more[i] == (dirty[i] | (held[i] & ~before[i])));
		}
	}
}

static void growing_fills_the_narrowest_gaps_and_no_more(void **state)
{
	(void)state;
	uint64_t held[WORDS] = { 0 }, more[WORDS] = { 0x4a };

	layer_grow(held, more, PAGES);
	assert_int_equal(held[0], 0x4e);

	/* Pairs of pages with a gap of 3 within them and of 11 between. */
	for (uint32_t i = 0; i < WORDS; i++) {
		held[i] = 0;
		more[i] = UINT64_C(0x0011001100110011);
	}
	layer_grow(held, more, PAGES);
	for (uint32_t i = 0; i < WORDS; i++)
		assert_int_equal(held[i], UINT64_C(0x001f001f001f001f));
}

static void assert_refused(int fd)
{
	assert_true(layer_map_read(&map, fd, PAGES, &err) < 0);
	assert_non_null(strstr(err.message, "layer map"));
	assert_int_equal(err.code, EBADMSG);
	assert_null(map.runs);
}

static void impossible_runs_are_refused(void **state)
{
	(void)state;
	static const struct layer_run seconds[] = {
		{ 19, 1, 0 },	       /* Overlaps the first. */
		{ 0, 1, 0 },	       /* Out of order. */
		{ 20, 0, 0 },	       /* Empty. */
		{ 20, 1, 1 },	       /* Of a layer that has no file. */
		{ 20, 1, LAYERS_MAX }, /* Of no layer. */
		{ PAGES - 1, 2, 0 },   /* Past the end. */
		{ 20, UINT32_MAX, 0 }, /* So far past it as to wrap. */
	};

	for (size_t i = 0; i < ARRAY_SIZE(seconds); i++) {
		struct layer_run runs[] = { { 10, 10, 0 }, seconds[i] };
		auto_fd int fd = file_of(&(struct layer_map){ { 20 }, 2, runs });
		assert_refused(fd);
	}
}

static void too_many_runs_are_refused(void **state)
{
	(void)state;
	static struct layer_run runs[MAP_RUNS_FULL + 2 * LAYER_RUNS_MAX + 1];

	for (uint32_t i = 0; i < ARRAY_SIZE(runs); i++)
		runs[i] = (struct layer_run){ 2 * i, 1, 0 };
	auto_fd int fd = file_of(&(struct layer_map){ { PAGES }, ARRAY_SIZE(runs), runs });
	assert_refused(fd);
}

static void a_file_with_any_byte_changed_or_cut_short_is_refused(void **state)
{
	(void)state;
	struct layer_map saved = { { 10 }, 1, &(struct layer_run){ 10, 10, 0 } };
	auto_fd int whole = file_of(&saved);

	for (off_t at = lseek(whole, 0, SEEK_END) - 1; at >= 0; at--) {
		uint8_t byte;
		auto_fd int fd = file_of(&saved);
		assert_int_equal(pread_full(fd, &byte, 1, at), 0);
		byte ^= 1;
		assert_int_equal(pwrite_full(fd, &byte, 1, at), 0);
		assert_true(layer_map_read(&map, fd, PAGES, &err) < 0);

		assert_int_equal(ftruncate(whole, at), 0);
		assert_refused(whole);
	}
}

static void finding_and_covering_match_the_model(void **state)
{
	(void)state;
	uint64_t bitmap[WORDS];
	struct layer_map first = { 0 };

	for (uint32_t layer = 0; layer < LAYERS_MAX; layer++) {
		uint64_t before[WORDS] = { 0 }, after[WORDS] = { 0 };
		randomise(bitmap);
		add(layer, bitmap);
		if (layer == 0)
			assert_int_equal(layer_map_add(&first, 0, bitmap, PAGES, &err), 0);

		for (uint32_t page = 0; page < PAGES; page++) {
			const struct layer_run *run = layer_map_find(&map, page);
			assert_int_equal(run ? run->layer : BASE, owners[page]);
		}
		layer_map_mark(&first, before);
		layer_map_mark(&map, after);
		assert_true(layer_map_covers(&map, &first));
		assert_int_equal(layer_map_covers(&first, &map),
				 !memcmp(before, after, sizeof(after)));
	}
	layer_map_free(&first);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(random_layers_match_a_page_by_page_model),
		TEST(a_layer_of_the_marked_pages_replaces_all_the_others),
		TEST(growing_caps_the_runs_and_asks_for_every_page_that_it_adds),
		TEST(growing_fills_the_narrowest_gaps_and_no_more),
		TEST(finding_and_covering_match_the_model),
		TEST(impossible_runs_are_refused),
		TEST(too_many_runs_are_refused),
		TEST(a_file_with_any_byte_changed_or_cut_short_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
