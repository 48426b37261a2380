#include "fake_driver.h"

#include <fcntl.h>

#include "base/io.h"

#define SIZE VM_MIN_MEMORY
#define PAGES (SIZE / RAM_PAGE)
#define SHOWN 8

static struct guest_memory memory;
static struct error err;
static int base, layer;

/* Each of the first pages begins with `letter`. */
static int file_of(char letter)
{
	int fd = sparse_file(SIZE);
	for (uint64_t page = 0; page < SHOWN; page++)
		assert_int_equal(pwrite_full(fd, &letter, 1, page * RAM_PAGE), 0);
	return fd;
}

static int set_up(void **state)
{
	(void)state;
	base = file_of('b');
	layer = file_of('l');
	return guest_memory_reserve(&memory, SIZE, &err);
}

static int tear_down(void **state)
{
	(void)state;
	guest_memory_unmap_retired(&memory);
	close(base);
	close(layer);
	return munmap(memory.base, SIZE);
}

static void assert_ram(const char *letters)
{
	for (uint64_t page = 0; page < SHOWN; page++)
		assert_int_equal(memory.base[page * RAM_PAGE], letters[page]);
}

/* A dot stands for zero. */
static void assert_file(int fd, const char *letters)
{
	for (uint64_t page = 0; page < SHOWN; page++) {
		char letter;
		assert_int_equal(pread_full(fd, &letter, 1, page * RAM_PAGE), 0);
		assert_int_equal(letter ? letter : '.', letters[page]);
	}
}

static void write_page(uint64_t page)
{
	memory.base[page * RAM_PAGE] = 'W';
}

static const struct page_runs two_runs = { 2, { { 1, 2 }, { 5, 1 } } };

static void borrow(void)
{
	assert_int_equal(guest_memory_map(&memory, base, RAM_BORROWED, &err), 0);
	assert_int_equal(guest_memory_map_layer(&memory, layer, &two_runs, &err), 0);
}

static void a_layer_shows_through_its_runs_and_writes_reach_no_file(void **state)
{
	(void)state;
	borrow();
	write_page(0);
	write_page(1);
	assert_ram("WWlbblbb");
	assert_file(base, "bbbbbbbb");
	assert_file(layer, "llllllll");
}

static void saved_runs_can_be_mapped_in_place_of_the_private_pages(void **state)
{
	(void)state;
	const struct page_runs runs = { 1, { { 2, 3 } } };
	auto_fd int next = sparse_file(SIZE);

	borrow();
	write_page(3);
	write_page(7);
	assert_int_equal(guest_memory_save(&memory, next, &runs, &err), 0);
	assert_file(next, "..lWb...");
	assert_int_equal(guest_memory_map_layer(&memory, next, &runs, &err), 0);
	assert_ram("bllWblbW");

	guest_memory_discard(&memory, memory.base, SIZE);
	assert_ram("bllWblbb");
}

static void discarding_own_ram_punches_its_file(void **state)
{
	(void)state;
	assert_int_equal(guest_memory_map(&memory, base, RAM_OWN, &err), 0);
	guest_memory_discard(&memory, memory.base + RAM_PAGE, 2 * RAM_PAGE);
	assert_file(base, "b..bbbbb");
}

static int read_only(int fd)
{
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static bool is_mapped(void *address)
{
	return msync(address, RAM_PAGE, MS_ASYNC) == 0;
}

static void own_ram_freezes_in_place_and_the_writable_mapping_is_dropped_later(void **state)
{
	(void)state;
	auto_fd int frozen = read_only(base);

	assert_int_equal(guest_memory_map(&memory, base, RAM_OWN, &err), 0);
	write_page(0);
	assert_int_equal(guest_memory_map(&memory, frozen, RAM_BORROWED, &err), 0);
	write_page(1);
	assert_ram("WWbbbbbb");
	assert_file(base, "Wbbbbbbb");

	void *former = memory.retired;
	assert_true(is_mapped(former));
	guest_memory_unmap_retired(&memory);
	assert_false(is_mapped(former));
}

static void a_new_base_replaces_layers_and_private_pages(void **state)
{
	(void)state;
	auto_fd int flat = file_of('f');

	borrow();
	write_page(0);
	assert_int_equal(guest_memory_map(&memory, flat, RAM_OWN, &err), 0);
	write_page(1);
	assert_ram("fWffffff");
	assert_file(flat, "fWffffff");
}

static void a_file_that_cannot_be_mapped_leaves_own_ram_as_it_was(void **state)
{
	(void)state;
	auto_fd int unwritable = read_only(layer), small = sparse_file(SIZE - RAM_PAGE);

	assert_int_equal(guest_memory_map(&memory, base, RAM_OWN, &err), 0);
	assert_true(guest_memory_map(&memory, unwritable, RAM_OWN, &err) < 0);
	assert_true(guest_memory_map(&memory, small, RAM_BORROWED, &err) < 0);
	assert_true(guest_memory_map_layer(&memory, layer, &two_runs, &err) < 0);
	guest_memory_unmap_retired(&memory);
	write_page(0);
	assert_ram("Wbbbbbbb");
	assert_file(base, "Wbbbbbbb");
}

static void runs_that_leave_ram_are_refused_whole(void **state)
{
	(void)state;
	static const struct page_runs bad[] = {
		{ 2, { { 0, 1 }, { PAGES - 1, 2 } } },
		{ 2, { { 0, 1 }, { UINT32_MAX, 2 } } },
		{ PAGE_RUNS_MAX + 1, { { 0, 1 } } },
	};
	auto_fd int next = sparse_file(SIZE), small = sparse_file(SIZE - RAM_PAGE);

	borrow();
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_true(guest_memory_map_layer(&memory, layer, &bad[i], &err) < 0);
		assert_true(guest_memory_save(&memory, next, &bad[i], &err) < 0);
	}
	assert_true(guest_memory_map_layer(&memory, small, &two_runs, &err) < 0);
	assert_ram("bllbblbb");
	assert_file(next, "........");
}

static void remapping_keeps_the_pages_that_were_written_since(void **state)
{
	(void)state;
	uint64_t dirty[PAGES / 64] = { 1 << 2 | 1 << 6 };
	assert_int_equal(guest_memory_map(&memory, base, RAM_BORROWED, &err), 0);
	memory.dirty = dirty;
	for (uint64_t page = 1; page < 7; page++)
		write_page(page);

	for (size_t i = 0; i < two_runs.count; i++)
		assert_int_equal(guest_memory_remap(&memory, layer, two_runs.list[i], false, &err),
				 0);
	assert_ram("blWWWlWb");
	assert_file(layer, "llllllll");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_layer_shows_through_its_runs_and_writes_reach_no_file),
		TEST(saved_runs_can_be_mapped_in_place_of_the_private_pages),
		TEST(remapping_keeps_the_pages_that_were_written_since),
		TEST(discarding_own_ram_punches_its_file),
		TEST(own_ram_freezes_in_place_and_the_writable_mapping_is_dropped_later),
		TEST(a_new_base_replaces_layers_and_private_pages),
		TEST(a_file_that_cannot_be_mapped_leaves_own_ram_as_it_was),
		TEST(runs_that_leave_ram_are_refused_whole),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
