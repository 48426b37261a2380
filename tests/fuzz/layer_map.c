/* A layer map with a good checksum. One that is accepted must bear the next fork's new layer. */
#include "snapshot/layer_map.h"

#include "base/bitmap.h"
#include "fuzz.h"
#include "snapshot/state.h"

#define PAGES 4096

static void add_layer(struct layer_map *map, struct input writes)
{
	uint64_t held[PAGES / 64] = { 0 }, more[PAGES / 64] = { 0 }, layered[PAGES / 64] = { 0 };
	struct error err;

	layer_map_mark(map, layered);
	while (writes.size) {
		uint64_t first = take_number(&writes, 2) % PAGES,
			 count = 1 + take_number(&writes, 1);
		bitmap_mark(more, 1, first, MIN(count, PAGES - first));
	}
	layer_grow(held, more, PAGES);
	require(layer_map_add(map, layer_map_unused(map), held, PAGES, &err) == 0);

	auto_fd int fd = file_holding("", 0);
	require(layer_map_write(map, fd, &err) == 0);
	layer_map_free(map);
	require(layer_map_read(map, fd, PAGES, &err) == 0);

	memset(more, 0, sizeof(more));
	layer_map_mark(map, more);
	for (size_t i = 0; i < ARRAY_SIZE(more); i++)
		require(more[i] == (layered[i] | held[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct input writes = take_piece(&input);
	auto_state struct state state = { 0 };
	auto_fd int fd = file_holding("", 0);
	struct layer_map map = { 0 };
	struct error err;

	state_section(&state, "LAYR", 0);
	state_bytes(&state, (void *)input.data, input.size);
	require(state_write(&state, fd, &err) == 0);

	if (accepted(layer_map_read(&map, fd, PAGES, &err), &err) &&
	    layer_map_depth(&map) < LAYERS_MAX)
		add_layer(&map, writes);
	layer_map_free(&map);
	return 0;
}
