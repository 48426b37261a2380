#include "fake_driver.h"

#include "base/io.h"
#include "devices/blk.h"

#define SECTOR UINT64_C(512)
#define DISK_SIZE MIB
#define SECTORS (DISK_SIZE / SECTOR)
#define HEADER MIB
#define STATUS (2 * MIB)
#define DATA (3 * MIB)

static struct guest_memory memory;
static struct device_host host;
static struct driver_queue queue;
static struct blk blk;
static uint64_t disk_dirty;
static int disk;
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
	disk = sparse_file(DISK_SIZE);
	host = (struct device_host){ &memory, NULL, loop_create(&err), interrupt };
	return blk_init(&blk, &host, 0, disk, &err);
}

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, VM_MIN_MEMORY);
	driver_start(&blk.virtio, &queue, 1);
	blk.dirty = &disk_dirty;
	disk_dirty = 0;
	interrupts = 0;
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	virtio_write(&blk.virtio, VIRTIO_MMIO_STATUS, 0);
	ram_destroy(&memory);
	return 0;
}

static void submit(uint32_t type, uint64_t sector, uint32_t size, bool with_status)
{
	struct virtio_blk_outhdr header = { .type = type, .sector = sector };
	const struct driver_buffer buffers[] = {
		{ HEADER, sizeof(header) },
		{ DATA, size, type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0 },
		{ STATUS, 1, VRING_DESC_F_WRITE },
	};
	memcpy(memory.base + HEADER, &header, sizeof(header));
	memory.base[STATUS] = 0xff;
	driver_add(&queue, buffers, with_status ? 3 : 2);
	virtio_kick(&blk.virtio, 0);
}

static uint8_t request(uint32_t type, uint64_t sector, uint32_t size)
{
	submit(type, sector, size, true);
	uint32_t written = driver_wait(&queue, host.loop);
	uint8_t status = memory.base[STATUS];
	assert_int_equal(written,
			 status == VIRTIO_BLK_S_OK && type == VIRTIO_BLK_T_IN ? size + 1 : 1);
	return status;
}

static void what_is_written_is_read_back(void **state)
{
	(void)state;
	uint8_t expected[2 * SECTOR];
	uint8_t stored[sizeof(expected)];
	for (size_t i = 0; i < sizeof(expected); i++)
		memory.base[DATA + i] = expected[i] = i % 251;
	assert_int_equal(mmio_read(&blk.virtio, VIRTIO_MMIO_CONFIG), SECTORS);

	assert_int_equal(request(VIRTIO_BLK_T_OUT, SECTORS - 2, sizeof(expected)), VIRTIO_BLK_S_OK);
	assert_int_equal(pread_full(disk, stored, sizeof(stored), DISK_SIZE - sizeof(stored)), 0);
	assert_memory_equal(stored, expected, sizeof(expected));

	memset(memory.base + DATA, 0, sizeof(expected));
	assert_int_equal(request(VIRTIO_BLK_T_IN, SECTORS - 2, sizeof(expected)), VIRTIO_BLK_S_OK);
	assert_memory_equal(memory.base + DATA, expected, sizeof(expected));
	assert_int_equal(interrupts, 2);
}

static void sectors_past_the_end_fail_even_if_they_wrap(void **state)
{
	(void)state;
	const uint64_t sectors[] = { SECTORS - 1, SECTORS, UINT64_C(1) << 55, UINT64_MAX };
	for (size_t i = 0; i < ARRAY_SIZE(sectors); i++) {
		assert_int_equal(request(VIRTIO_BLK_T_OUT, sectors[i], 2 * SECTOR),
				 VIRTIO_BLK_S_IOERR);
		assert_int_equal(request(VIRTIO_BLK_T_IN, sectors[i], 2 * SECTOR),
				 VIRTIO_BLK_S_IOERR);
	}
	assert_int_equal(lseek(disk, 0, SEEK_END), DISK_SIZE);
	assert_int_equal(disk_dirty, 0);
}

static void a_request_with_no_status_byte_needs_a_reset(void **state)
{
	(void)state;
	submit(VIRTIO_BLK_T_OUT, 0, SECTOR, false);
	run_until_idle(host.loop);
	assert_true(mmio_read(&blk.virtio, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
	assert_int_equal(mmio_read(&blk.virtio, VIRTIO_MMIO_INTERRUPT_STATUS),
			 VIRTIO_MMIO_INT_CONFIG);
	assert_false(driver_has_used(&queue));

	driver_start(&blk.virtio, &queue, 1);
	assert_int_equal(disk_dirty, 0);
	assert_int_equal(request(VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
}

static void writes_dirty_the_disk_and_reads_dirty_ram(void **state)
{
	(void)state;
	uint64_t straddling = 2 * DIRTY_DISK_UNIT / SECTOR - 1;
	assert_int_equal(request(VIRTIO_BLK_T_OUT, straddling, 2 * SECTOR), VIRTIO_BLK_S_OK);
	assert_true(ram_is_dirty(&memory, STATUS));
	assert_false(ram_is_dirty(&memory, DATA));

	assert_int_equal(request(VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
	assert_true(ram_is_dirty(&memory, DATA));
	assert_int_equal(disk_dirty, 1 << 1 | 1 << 2);
}

static int ring_result(struct io_uring_sqe request)
{
	struct io_uring_cqe cqe;

	ring_queue(&blk.io.ring, &request);
	ring_submit(&blk.io.ring);
	assert_true(ring_reap(&blk.io.ring, &cqe, true));
	return cqe.res;
}

static void the_ring_does_nothing_but_disk_io_on_the_disk(void **state)
{
	(void)state;
	if (!blk.io.has_ring)
		skip();
	struct io_uring_sqe on_disk = { .opcode = IORING_OP_FSYNC, .flags = IOSQE_FIXED_FILE };
	struct io_uring_sqe on_descriptor = { .opcode = IORING_OP_FSYNC, .fd = disk };
	struct io_uring_sqe other = { .opcode = IORING_OP_NOP, .flags = IOSQE_FIXED_FILE };

	assert_int_equal(ring_result(on_disk), 0);
	assert_int_equal(ring_result(on_descriptor), -EACCES);
	assert_int_equal(ring_result(other), -EACCES);
	assert_int_equal(ring_register(&blk.io.ring, IORING_UNREGISTER_FILES, NULL, 0), -1);
	assert_int_equal(errno, EACCES);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(what_is_written_is_read_back),
		TEST(sectors_past_the_end_fail_even_if_they_wrap),
		TEST(a_request_with_no_status_byte_needs_a_reset),
		TEST(writes_dirty_the_disk_and_reads_dirty_ram),
		TEST(the_ring_does_nothing_but_disk_io_on_the_disk),
	};
	return cmocka_run_group_tests(tests, create_device, NULL);
}
