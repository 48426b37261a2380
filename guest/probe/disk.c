#include "disk.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include "cpu.h"
#include "pattern.h"
#include "ram.h"

#define MMIO_MAGIC 0x74726976
#define MMIO_MODERN 2
#define RING_SIZE 4

/* The low 1 GiB is mapped one to one, so the device can be given pointers to this. */
static volatile struct {
	struct vring_desc desc[RING_SIZE];
	struct {
		uint16_t flags, index, heads[RING_SIZE], unused[2];
	} avail;
	struct {
		uint16_t flags, index;
		struct vring_used_elem entries[RING_SIZE];
		uint16_t unused;
	} used;
	struct virtio_blk_outhdr header;
	uint8_t status;
} queue __attribute__((aligned(VRING_DESC_ALIGN_SIZE)));

static uint64_t capacity;

static uint32_t get(uintptr_t reg)
{
	return mmio_read(DISK_BASE + reg);
}

static void set(uintptr_t reg, uint32_t value)
{
	mmio_write(DISK_BASE + reg, value);
}

static bool is_present(void)
{
	return get(VIRTIO_MMIO_MAGIC_VALUE) == MMIO_MAGIC &&
	       get(VIRTIO_MMIO_VERSION) == MMIO_MODERN &&
	       get(VIRTIO_MMIO_DEVICE_ID) == VIRTIO_ID_BLOCK;
}

static void start(void)
{
	uint32_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

	set(VIRTIO_MMIO_STATUS, status);
	set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	set(VIRTIO_MMIO_DRIVER_FEATURES, 1U << (VIRTIO_F_VERSION_1 - 32));
	status |= VIRTIO_CONFIG_S_FEATURES_OK;
	set(VIRTIO_MMIO_STATUS, status);

	queue.avail.flags = VRING_AVAIL_F_NO_INTERRUPT;
	set(VIRTIO_MMIO_QUEUE_NUM, RING_SIZE);
	set(VIRTIO_MMIO_QUEUE_DESC_LOW, (uintptr_t)queue.desc);
	set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, (uintptr_t)&queue.avail);
	set(VIRTIO_MMIO_QUEUE_USED_LOW, (uintptr_t)&queue.used);
	set(VIRTIO_MMIO_QUEUE_READY, 1);
	set(VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_DRIVER_OK);

	capacity = (uint64_t)get(VIRTIO_MMIO_CONFIG + 4) << 32 | get(VIRTIO_MMIO_CONFIG);
}

uint64_t disk_size(void)
{
	if (!capacity && is_present())
		start();
	return capacity * SECTOR_SIZE;
}

/* Every request is the chain that starts at descriptor 0, so the ring of heads stays zero. */
static void post(bool write, uint64_t position, uint32_t size, uint64_t address)
{
	queue.header.type = write ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN;
	queue.header.sector = position / SECTOR_SIZE;
	queue.desc[0] = (struct vring_desc){ (uintptr_t)&queue.header, sizeof(queue.header),
					     VRING_DESC_F_NEXT, 1 };
	queue.desc[1] =
		(struct vring_desc){ address, size,
				     VRING_DESC_F_NEXT | (write ? 0 : VRING_DESC_F_WRITE), 2 };
	queue.desc[2] = (struct vring_desc){ (uintptr_t)&queue.status, 1, VRING_DESC_F_WRITE, 0 };

	__atomic_thread_fence(__ATOMIC_RELEASE);
	queue.avail.index++;
	__atomic_thread_fence(__ATOMIC_RELEASE);
	set(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
}

static bool is_busy(void)
{
	return queue.used.index != queue.avail.index;
}

static void await_idle(void)
{
	while (is_busy())
		cpu_relax();
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
}

static bool request(bool write, uint64_t position, uint32_t size, uint64_t address)
{
	await_idle();
	post(write, position, size, address);
	await_idle();
	return queue.status == VIRTIO_BLK_S_OK;
}

void disk_scribble(void)
{
	static uint64_t position;

	if (is_busy())
		return;
	if (position + BLOCK_SIZE > disk_size())
		position = 0;
	post(true, position, BLOCK_SIZE, ram_physical(RAM_DATA));
	position += BLOCK_SIZE;
}

static uint64_t min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

bool disk_transfer(bool write, uint64_t position, uint64_t size, uint64_t offset)
{
	for (uint64_t done = 0, step; done < size; done += step) {
		step = min(size - done, LARGE_PAGE - (offset + done) % LARGE_PAGE);
		if (!request(write, position + done, step, ram_physical(offset + done)))
			return false;
	}
	return true;
}

bool disk_sum(uint64_t position, uint64_t size, uint64_t *sum)
{
	*sum = 0;
	for (uint64_t end = position + size, step; position < end; position += step) {
		step = min(end - position, RAM_STAMPS - RAM_DISK_BUFFER);
		if (!disk_transfer(false, position, step, RAM_DISK_BUFFER))
			return false;
		*sum += pattern_sum(ram_at(RAM_DISK_BUFFER), position, step);
	}
	return true;
}
