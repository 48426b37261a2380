/* The guest's side of a virtio device: RAM, rings and the registers. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bitmap.h"
#include "devices/virtio.h"
#include "wire/vmm_protocol.h"

#include <cmocka.h>

#define RING_SIZE 16
#define RING_ADDRESS(queue) (UINT64_C(0x10000) * ((queue) + 1))
#define RING_ALIGN 4096

struct driver_queue {
	struct vring ring;
	uint16_t next_desc;
	uint16_t next_used;
};

struct driver_buffer {
	uint64_t address;
	uint32_t size;
	uint16_t flags;
};

static inline int sparse_file(uint64_t size)
{
	int fd = memfd_create("test", MFD_CLOEXEC);
	assert_int_equal(ftruncate(fd, (off_t)size), 0);
	return fd;
}

static inline void ram_create(struct guest_memory *memory, uint64_t size)
{
	struct error err;
	auto_fd int fd = sparse_file(size);
	assert_int_equal(guest_memory_reserve(memory, size, &err), 0);
	assert_int_equal(guest_memory_map(memory, fd, RAM_OWN, &err), 0);
	memory->dirty = calloc(bitmap_words(size, RAM_PAGE), sizeof(uint64_t));
}

static inline void ram_destroy(struct guest_memory *memory)
{
	munmap(memory->base, memory->size);
	free(memory->dirty);
}

static inline bool ram_is_dirty(const struct guest_memory *memory, uint64_t offset)
{
	return bitmap_test(memory->dirty, offset / RAM_PAGE);
}

/* Lays out empty rings, and returns their size and addresses as a device holds them. */
static inline struct virtq driver_queue_init(struct driver_queue *queue,
					     struct guest_memory *memory, uint32_t index)
{
	uint8_t *start = memory->base + RING_ADDRESS(index);
	memset(start, 0, vring_size(RING_SIZE, RING_ALIGN));
	*queue = (struct driver_queue){ 0 };
	vring_init(&queue->ring, RING_SIZE, start, RING_ALIGN);
	return (struct virtq){
		.size = RING_SIZE,
		.desc_address = RING_ADDRESS(index),
		.avail_address = (uint8_t *)queue->ring.avail - memory->base,
		.used_address = (uint8_t *)queue->ring.used - memory->base,
	};
}

static inline void driver_offer(struct driver_queue *queue, uint16_t head)
{
	queue->ring.avail->ring[queue->ring.avail->idx++ % RING_SIZE] = head;
}

static inline void driver_add(struct driver_queue *queue, const struct driver_buffer *buffers,
			      size_t count)
{
	uint16_t head = queue->next_desc;
	for (size_t i = 0; i < count; i++) {
		struct vring_desc *desc = &queue->ring.desc[queue->next_desc];
		queue->next_desc = (queue->next_desc + 1) % RING_SIZE;
		uint16_t flags = buffers[i].flags | (i + 1 < count ? VRING_DESC_F_NEXT : 0);
		*desc = (struct vring_desc){ buffers[i].address, buffers[i].size, flags,
					     queue->next_desc };
	}
	driver_offer(queue, head);
}

static inline bool driver_has_used(const struct driver_queue *queue)
{
	return queue->ring.used->idx != queue->next_used;
}

/* Handles one event, and returns whether there was one. */
static inline bool run_once(int loop, int timeout_ms)
{
	uint32_t events;
	struct watch *watch = loop_next(loop, timeout_ms, &events);
	if (watch)
		watch->ready(watch, events);
	return watch;
}

static inline void run_until_idle(int loop)
{
	for (int events = 0; run_once(loop, 0); events++)
		assert_true(events < 1000);
}

/* Runs the loop until the device completes a request, and returns how much it wrote. */
static inline uint32_t driver_wait(struct driver_queue *queue, int loop)
{
	/* io_uring's task work can interrupt a wait, so one that ends early is no failure. */
	for (uint64_t deadline = now_ns() + 10 * NS_PER_S; !driver_has_used(queue);) {
		assert_true(now_ns() < deadline);
		run_once(loop, 1000);
	}
	return queue->ring.used->ring[queue->next_used++ % RING_SIZE].len;
}

static inline uint32_t mmio_read(struct virtio_device *device, uint64_t offset)
{
	static uint32_t page[RAM_PAGE / sizeof(uint32_t)];
	if (!device->page)
		virtio_show_in(device, memset(page, 0, sizeof(page)));
	return page[offset / sizeof(uint32_t)];
}

/* Resets the device and brings it up with `features` and its first `count` queues. */
static inline void driver_start_with(struct virtio_device *device, uint32_t features,
				     struct driver_queue *queues, uint32_t count)
{
	virtio_write(device, VIRTIO_MMIO_STATUS, 0);
	virtio_write(device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0);
	virtio_write(device, VIRTIO_MMIO_DRIVER_FEATURES, features);
	virtio_write(device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	virtio_write(device, VIRTIO_MMIO_DRIVER_FEATURES, 1U << (VIRTIO_F_VERSION_1 - 32));
	virtio_write(device, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
	for (uint32_t i = 0; i < count; i++) {
		struct virtq layout = driver_queue_init(&queues[i], device->host->memory, i);
		virtio_write(device, VIRTIO_MMIO_QUEUE_SEL, i);
		virtio_write(device, VIRTIO_MMIO_QUEUE_NUM, layout.size);
		virtio_write(device, VIRTIO_MMIO_QUEUE_DESC_LOW, layout.desc_address);
		virtio_write(device, VIRTIO_MMIO_QUEUE_AVAIL_LOW, layout.avail_address);
		virtio_write(device, VIRTIO_MMIO_QUEUE_USED_LOW, layout.used_address);
		virtio_write(device, VIRTIO_MMIO_QUEUE_READY, 1);
		assert_int_equal(mmio_read(device, VIRTIO_MMIO_QUEUE_READY), 1);
	}
	virtio_write(device, VIRTIO_MMIO_STATUS,
		     VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

static inline void driver_start(struct virtio_device *device, struct driver_queue *queues,
				uint32_t count)
{
	driver_start_with(device, 0, queues, count);
}
