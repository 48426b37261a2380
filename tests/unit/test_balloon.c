#include "fake_driver.h"

#include "devices/balloon.h"

#define QUEUE_COUNT 3
#define DATA (2 * MIB)
#define DATA_SIZE (VM_MIN_MEMORY - DATA)

static struct guest_memory memory;
static struct device_host host;
static struct driver_queue queues[QUEUE_COUNT];
static struct driver_queue *const reports = &queues[2];
static struct balloon balloon;
static int interrupts;

static void interrupt(struct device_host *from, uint32_t line)
{
	(void)from;
	(void)line;
	interrupts++;
}

/* A device lasts as long as its process, so the tests share one and reset it. */
static int create_device(void **state)
{
	(void)state;
	struct error err;
	host = (struct device_host){ &memory, NULL, loop_create(&err), interrupt };
	return balloon_init(&balloon, &host, 0, &err);
}

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, VM_MIN_MEMORY);
	memset(memory.base + DATA, 1, DATA_SIZE);
	driver_start(&balloon.virtio, queues, QUEUE_COUNT);
	run_until_idle(host.loop);
	interrupts = 0;
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	virtio_write(&balloon.virtio, VIRTIO_MMIO_STATUS, 0);
	ram_destroy(&memory);
	return 0;
}

static void submit(uint32_t queue, const struct driver_buffer *buffers, size_t count)
{
	driver_add(&queues[queue], buffers, count);
	virtio_kick(&balloon.virtio, queue);
}

static void report(uint64_t address, uint32_t size)
{
	submit(2, &(struct driver_buffer){ address, size, VRING_DESC_F_WRITE }, 1);
}

/* How many bytes of a range of whole pages have been given back. */
static uint64_t gone(uint64_t offset, uint64_t size)
{
	uint64_t sum = 0;
	for (uint64_t at = offset; at < offset + size; at += RAM_PAGE)
		sum += memory.base[at] && memory.base[at + RAM_PAGE - 1] ? 0 : RAM_PAGE;
	return sum;
}

static void only_reporting_is_offered(void **state)
{
	(void)state;
	uint32_t device_bits = (1U << VIRTIO_TRANSPORT_F_START) - 1;
	assert_int_equal(mmio_read(&balloon.virtio, VIRTIO_MMIO_DEVICE_FEATURES) & device_bits,
			 1 << VIRTIO_BALLOON_F_REPORTING);
}

static void every_range_of_a_report_is_given_back_and_nothing_else(void **state)
{
	(void)state;
	const struct driver_buffer ranges[] = {
		{ 20 * MIB, 10 * MIB, VRING_DESC_F_WRITE },
		{ 4 * MIB, 2 * MIB, VRING_DESC_F_WRITE },
	};
	submit(2, ranges, ARRAY_SIZE(ranges));
	report(VM_MIN_MEMORY - RAM_PAGE, RAM_PAGE);
	assert_int_equal(driver_wait(reports, host.loop), 0);
	assert_int_equal(gone(20 * MIB, 10 * MIB) + gone(4 * MIB, 2 * MIB), 12 * MIB);
	driver_wait(reports, host.loop);
	assert_int_equal(gone(DATA, DATA_SIZE), 12 * MIB + RAM_PAGE);
	assert_true(interrupts > 0);
}

static void a_page_that_is_only_partly_reported_is_kept(void **state)
{
	(void)state;
	report(DATA + 1, 3 * RAM_PAGE - 2);
	report(2 * DATA + 1, RAM_PAGE);
	report(3 * DATA, RAM_PAGE - 1);
	run_until_idle(host.loop);
	assert_int_equal(reports->ring.used->idx, 3);
	assert_int_equal(gone(DATA + RAM_PAGE, RAM_PAGE), RAM_PAGE);
	assert_int_equal(gone(DATA, DATA_SIZE), RAM_PAGE);
}

/* Once it has the report back, the guest uses those pages again. */
static void a_drain_completes_a_long_report_and_drops_the_rest_of_it(void **state)
{
	(void)state;
	report(DATA, DATA_SIZE);
	assert_true(run_once(host.loop, 0));
	uint64_t first_step = gone(DATA, DATA_SIZE);
	assert_in_range(first_step, 1, DATA_SIZE / 2);
	assert_false(driver_has_used(reports));

	balloon.virtio.ops->drain(&balloon.virtio);
	assert_int_equal(interrupts, 1);
	run_until_idle(host.loop);
	assert_int_equal(reports->ring.used->idx, 1);
	assert_int_equal(gone(DATA, DATA_SIZE), first_step);
}

static void a_reset_forgets_a_report(void **state)
{
	(void)state;
	report(DATA, DATA_SIZE);
	assert_true(run_once(host.loop, 0));
	uint64_t first_step = gone(DATA, DATA_SIZE);

	driver_start(&balloon.virtio, queues, QUEUE_COUNT);
	run_until_idle(host.loop);
	assert_false(driver_has_used(reports));
	assert_int_equal(gone(DATA, DATA_SIZE), first_step);
}

static void empty_and_read_only_reports_are_completed_and_ignored(void **state)
{
	(void)state;
	report(DATA, 0);
	submit(2, &(struct driver_buffer){ DATA, MIB }, 1);
	run_until_idle(host.loop);
	assert_int_equal(reports->ring.used->idx, 2);
	assert_int_equal(gone(DATA, DATA_SIZE), 0);
}

static void the_other_queues_give_nothing_back(void **state)
{
	(void)state;
	for (uint32_t queue = 0; queue < 2; queue++)
		submit(queue, &(struct driver_buffer){ DATA, MIB, VRING_DESC_F_WRITE }, 1);
	run_until_idle(host.loop);
	assert_int_equal(gone(DATA, DATA_SIZE), 0);
}

static void a_report_that_leaves_ram_needs_a_reset(void **state)
{
	(void)state;
	const uint64_t addresses[] = { VM_MIN_MEMORY - MIB, MEMORY_HOLE_END, UINT64_MAX - MIB };

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		driver_start(&balloon.virtio, queues, QUEUE_COUNT);
		report(addresses[i], 2 * MIB);
		run_until_idle(host.loop);
		assert_true(mmio_read(&balloon.virtio, VIRTIO_MMIO_STATUS) &
			    VIRTIO_CONFIG_S_NEEDS_RESET);
		assert_int_equal(gone(DATA, DATA_SIZE), 0);
	}
}

static void a_report_of_the_rings_themselves_comes_to_an_end(void **state)
{
	(void)state;
	report(0, DATA);
	run_until_idle(host.loop);
	assert_int_equal(gone(DATA, DATA_SIZE), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_reporting_is_offered),
		TEST(every_range_of_a_report_is_given_back_and_nothing_else),
		TEST(a_page_that_is_only_partly_reported_is_kept),
		TEST(a_drain_completes_a_long_report_and_drops_the_rest_of_it),
		TEST(a_reset_forgets_a_report),
		TEST(empty_and_read_only_reports_are_completed_and_ignored),
		TEST(the_other_queues_give_nothing_back),
		TEST(a_report_that_leaves_ram_needs_a_reset),
		TEST(a_report_of_the_rings_themselves_comes_to_an_end),
	};
	return cmocka_run_group_tests(tests, create_device, NULL);
}
