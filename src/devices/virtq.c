#include "devices/virtq.h"

#include <linux/virtio_ring.h>
#include <string.h>

#include "base/util.h"

#define load(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define store(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

/* Each ring ends with the other side's event index. */
static uint16_t *used_event(const struct virtq *queue)
{
	return &queue->avail->ring[queue->size];
}

static uint16_t *avail_event(const struct virtq *queue)
{
	return (uint16_t *)&queue->used->ring[queue->size];
}

bool virtq_enable(struct virtq *queue, struct guest_memory *memory, bool event_idx)
{
	uint64_t size = queue->size;
	if (size == 0 || size > VIRTQ_MAX_SIZE || !powerof2(size) ||
	    queue->desc_address % VRING_DESC_ALIGN_SIZE ||
	    queue->avail_address % VRING_AVAIL_ALIGN_SIZE ||
	    queue->used_address % VRING_USED_ALIGN_SIZE)
		return false;

	queue->memory = memory;
	queue->event_idx = event_idx;
	queue->desc =
		guest_memory_at(memory, queue->desc_address, size * sizeof(struct vring_desc));
	queue->avail = guest_memory_at(memory, queue->avail_address, 6 + size * sizeof(uint16_t));
	queue->used = guest_memory_at(memory, queue->used_address,
				      6 + size * sizeof(struct vring_used_elem));
	queue->ready = queue->desc && queue->avail && queue->used;
	return queue->ready;
}

/* An indirect table need not be aligned. The barrier keeps the compiler from reading it again. */
static struct vring_desc copy_descriptor(const void *table, uint32_t index)
{
	struct vring_desc desc;
	memcpy(&desc, (const char *)table + index * sizeof(desc), sizeof(desc));
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return desc;
}

static bool add_segment(struct virtq *queue, struct virtq_chain *chain,
			const struct vring_desc *desc)
{
	bool writable = desc->flags & VRING_DESC_F_WRITE;
	void *base = guest_memory_at(queue->memory, desc->addr, desc->len);
	if (!base || (!writable && chain->out.count > 0))
		return false;

	chain->iov[chain->in.count + chain->out.count] = (struct iovec){ base, desc->len };
	struct buffers *buffers = writable ? &chain->out : &chain->in;
	buffers->count++;
	buffers->size += desc->len;
	return true;
}

/* The limit on segments is also what ends a chain that loops. */
static bool walk(struct virtq *queue, struct virtq_chain *chain)
{
	const void *table = queue->desc;
	uint32_t table_size = queue->size;
	uint32_t index = chain->head;
	bool indirect = false;

	chain->in = chain->out = (struct buffers){ .iov = chain->iov };
	while (index < table_size && chain->in.count + chain->out.count < VIRTQ_MAX_SEGMENTS) {
		struct vring_desc desc = copy_descriptor(table, index);

		if (desc.flags & VRING_DESC_F_INDIRECT) {
			table = guest_memory_at(queue->memory, desc.addr, desc.len);
			if (indirect || !table)
				return false;
			indirect = true;
			table_size = desc.len / sizeof(desc);
			index = 0;
			continue;
		}
		if (!add_segment(queue, chain, &desc))
			return false;
		if (!(desc.flags & VRING_DESC_F_NEXT)) {
			chain->out.iov += chain->in.count;
			return true;
		}
		index = desc.next;
	}
	return false;
}

static uint16_t available(struct virtq *queue)
{
	uint16_t count = load(queue->avail->idx) - queue->next_avail;
	if (count > 0 || !queue->event_idx)
		return count;

	/* Ask for a notification, then look again: the driver may have just decided against one. */
	if (load(*avail_event(queue)) != queue->next_avail) {
		store(*avail_event(queue), queue->next_avail);
		guest_memory_written(queue->memory, avail_event(queue), sizeof(uint16_t));
	}
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	return load(queue->avail->idx) - queue->next_avail;
}

bool virtq_pop(struct virtq *queue, struct virtq_chain *chain)
{
	uint16_t count = queue->ready && !queue->broken ? available(queue) : 0;
	if (count == 0)
		return false;

	chain->head = load(queue->avail->ring[queue->next_avail % queue->size]);
	if (count > queue->size || !walk(queue, chain)) {
		queue->broken = true;
		return false;
	}
	queue->next_avail++;
	return true;
}

void virtq_unpop(struct virtq *queue)
{
	queue->next_avail--;
}

void virtq_fill(struct virtq *queue, uint16_t head, uint32_t written)
{
	struct vring_used_elem *element = &queue->used->ring[queue->next_used++ % queue->size];
	*element = (struct vring_used_elem){ .id = head, .len = written };
	guest_memory_written(queue->memory, element, sizeof(*element));
}

void virtq_publish(struct virtq *queue)
{
	store(queue->used->idx, queue->next_used);
	guest_memory_written(queue->memory, &queue->used->idx, sizeof(queue->used->idx));
}

void virtq_push(struct virtq *queue, uint16_t head, uint32_t written)
{
	virtq_fill(queue, head, written);
	virtq_publish(queue);
}

bool virtq_should_interrupt(struct virtq *queue)
{
	uint16_t before = queue->announced_used;
	if (!queue->ready || before == queue->next_used)
		return false;
	queue->announced_used = queue->next_used;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (queue->event_idx)
		return vring_need_event(load(*used_event(queue)), queue->next_used, before);
	return !(load(queue->avail->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}

/* Consumes up to `size` bytes of the first buffer, and returns them. */
static struct iovec take(struct buffers *buffers, size_t size)
{
	struct iovec *first = buffers->iov;
	struct iovec taken = { first->iov_base, MIN(size, first->iov_len) };

	first->iov_base = (char *)first->iov_base + taken.iov_len;
	first->iov_len -= taken.iov_len;
	buffers->size -= taken.iov_len;
	if (first->iov_len == 0) {
		buffers->iov++;
		buffers->count--;
	}
	return taken;
}

bool buffers_read(struct buffers *buffers, void *bytes, size_t size)
{
	if (size > buffers->size)
		return false;
	for (size_t done = 0; done < size;) {
		struct iovec part = take(buffers, size - done);
		if (bytes)
			memcpy((char *)bytes + done, part.iov_base, part.iov_len);
		done += part.iov_len;
	}
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return true;
}

bool buffers_write(struct buffers *buffers, struct guest_memory *memory, const void *bytes,
		   size_t size)
{
	if (size > buffers->size)
		return false;
	for (size_t done = 0; done < size;) {
		struct iovec part = take(buffers, size - done);
		memcpy(part.iov_base, (const char *)bytes + done, part.iov_len);
		guest_memory_written(memory, part.iov_base, part.iov_len);
		done += part.iov_len;
	}
	return true;
}

void buffers_truncate(struct buffers *buffers, uint64_t size)
{
	while (buffers->size > size) {
		struct iovec *last = &buffers->iov[buffers->count - 1];
		size_t cut = MIN(last->iov_len, buffers->size - size);
		last->iov_len -= cut;
		buffers->size -= cut;
		if (last->iov_len == 0)
			buffers->count--;
	}
}

void buffers_written(const struct buffers *buffers, struct guest_memory *memory)
{
	for (uint32_t i = 0; i < buffers->count; i++)
		guest_memory_written(memory, buffers->iov[i].iov_base, buffers->iov[i].iov_len);
}
