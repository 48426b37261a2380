#include "fake_driver.h"

#define HIGH_SIZE (32 * MIB)
#define RAM_END (MEMORY_HOLE_END + HIGH_SIZE)
#define TABLE MIB
#define DATA (2 * MIB)

static struct guest_memory memory;
static struct driver_queue driver;
static struct virtq queue;
static struct virtq_chain chain;

static void reset_queue(void)
{
	queue = driver_queue_init(&driver, &memory, 0);
	assert_true(virtq_enable(&queue, &memory, true));
}

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, MEMORY_HOLE_START + HIGH_SIZE);
	reset_queue();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	ram_destroy(&memory);
	return 0;
}

static void assert_breaks(void)
{
	assert_false(virtq_pop(&queue, &chain));
	assert_true(queue.broken);
}

static void a_looping_chain_breaks_the_queue_until_reset(void **state)
{
	(void)state;
	driver.ring.desc[0] = (struct vring_desc){ DATA, 1, VRING_DESC_F_NEXT, 1 };
	driver.ring.desc[1] = (struct vring_desc){ DATA, 1, VRING_DESC_F_NEXT, 0 };
	driver_offer(&driver, 0);
	assert_breaks();
	driver.ring.desc[1].flags = 0;
	assert_breaks();
}

static void a_buffer_must_lie_wholly_in_ram(void **state)
{
	(void)state;
	const struct driver_buffer bad[] = {
		{ RAM_END - 8, 9 },
		{ MEMORY_HOLE_START - 8, 9 },
		{ MEMORY_HOLE_START - 8, MEMORY_HOLE_END - MEMORY_HOLE_START + 16 },
		{ MEMORY_HOLE_END - 1, 2 },
		{ UINT64_MAX - 3, 8 },
		{ RAM_END - 16, 32, VRING_DESC_F_INDIRECT },
	};
	const struct driver_buffer edges[] = { { RAM_END - 8, 8 }, { MEMORY_HOLE_START - 8, 8 } };
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		reset_queue();
		driver_add(&driver, edges, 2);
		assert_true(virtq_pop(&queue, &chain));
		driver_add(&driver, &bad[i], 1);
		assert_breaks();
	}
}

static void indirect_tables_do_not_nest(void **state)
{
	(void)state;
	struct vring_desc *table = guest_memory_at(&memory, TABLE, 2 * sizeof(*table));
	struct driver_buffer indirect = { TABLE, sizeof(*table), VRING_DESC_F_INDIRECT };
	table[0] = table[1] = (struct vring_desc){ DATA, 5 };
	driver_add(&driver, &indirect, 1);
	assert_true(virtq_pop(&queue, &chain));
	assert_int_equal(chain.in.size, 5);

	table[0] = (struct vring_desc){ TABLE + sizeof(*table), sizeof(*table), indirect.flags };
	driver_add(&driver, &indirect, 1);
	assert_breaks();
}

static void a_head_past_the_table_breaks_the_queue(void **state)
{
	(void)state;
	driver_offer(&driver, RING_SIZE);
	assert_breaks();
}

static void the_avail_index_leads_by_one_ring_at_most(void **state)
{
	(void)state;
	driver.ring.avail->idx = RING_SIZE;
	assert_true(virtq_pop(&queue, &chain));
	driver.ring.avail->idx = queue.next_avail + RING_SIZE + 1;
	assert_breaks();
}

static void the_devices_writes_are_marked_dirty(void **state)
{
	(void)state;
	const struct driver_buffer buffers[] = {
		{ DATA, 4 },
		{ MEMORY_HOLE_END + RAM_PAGE - 2, 4, VRING_DESC_F_WRITE },
	};
	driver_add(&driver, buffers, 2);
	assert_true(virtq_pop(&queue, &chain));
	assert_true(buffers_write(&chain.out, &memory, "abcd", 4));
	assert_false(ram_is_dirty(&memory, queue.used_address));
	virtq_push(&queue, chain.head, 4);

	assert_memory_equal(memory.base + memory.low_size + RAM_PAGE - 2, "abcd", 4);
	assert_true(ram_is_dirty(&memory, memory.low_size));
	assert_true(ram_is_dirty(&memory, memory.low_size + RAM_PAGE));
	assert_false(ram_is_dirty(&memory, memory.low_size + 2 * RAM_PAGE));
	assert_true(ram_is_dirty(&memory, queue.used_address));
	assert_false(ram_is_dirty(&memory, DATA));
}

static uint32_t random_below(uint32_t limit)
{
	static unsigned short seed[3] = { 1, 2, 3 };
	return (uint32_t)nrand48(seed) % limit;
}

/* Near the edges of RAM, where a wrong check would show. */
static struct vring_desc random_descriptor(void)
{
	const uint64_t near[] = { 0, TABLE, TABLE, MEMORY_HOLE_START, MEMORY_HOLE_END, RAM_END };
	struct vring_desc desc = { near[random_below(ARRAY_SIZE(near))] };
	desc.addr += UINT64_C(16) * random_below(16) - 128;
	desc.len = random_below(16) ? random_below(128) : UINT32_MAX - random_below(128);
	desc.flags = random_below(8);
	desc.next = random_below(RING_SIZE + 1);
	return desc;
}

static void assert_in_ram(const struct buffers *buffers)
{
	uint64_t size = 0;
	for (uint32_t i = 0; i < buffers->count; i++) {
		uint64_t start = (uintptr_t)buffers->iov[i].iov_base - (uintptr_t)memory.base;
		uint64_t limit = start < memory.low_size ? memory.low_size : memory.size;
		assert_true(start < limit && buffers->iov[i].iov_len <= limit - start);
		size += buffers->iov[i].iov_len;
	}
	assert_int_equal(size, buffers->size);
}

static void random_rings_yield_only_ram(void **state)
{
	(void)state;
	struct vring_desc *table = guest_memory_at(&memory, TABLE - 128, 256);
	int accepted = 0;
	for (int round = 0; round < 20000; round++) {
		reset_queue();
		for (int i = 0; i < RING_SIZE; i++) {
			driver.ring.desc[i] = random_descriptor();
			table[i] = random_descriptor();
		}
		driver_offer(&driver, random_below(RING_SIZE + 1));
		bool popped = virtq_pop(&queue, &chain);
		assert_int_equal(popped, !queue.broken);
		if (popped) {
			assert_in_ram(&chain.in);
			assert_in_ram(&chain.out);
			accepted++;
		}
	}
	assert_in_range(accepted, 1000, 19000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_looping_chain_breaks_the_queue_until_reset),
		TEST(a_buffer_must_lie_wholly_in_ram),
		TEST(indirect_tables_do_not_nest),
		TEST(a_head_past_the_table_breaks_the_queue),
		TEST(the_avail_index_leads_by_one_ring_at_most),
		TEST(the_devices_writes_are_marked_dirty),
		TEST(random_rings_yield_only_ram),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
