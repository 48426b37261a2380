#include "devices/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/util.h"

#define MMIO_MAGIC 0x74726976 /* "virt" */
#define MMIO_VERSION 2
#define VENDOR_ID 0x6b666d76 /* "vmfk" */

#define FEATURE(bit) (UINT64_C(1) << (bit))
#define TRANSPORT_FEATURES                                                                         \
	(FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |                      \
	 FEATURE(VIRTIO_RING_F_EVENT_IDX))

static uint64_t offered_features(const struct virtio_device *device)
{
	return TRANSPORT_FEATURES | device->ops->features | device->more_features;
}

static struct virtq *selected_queue(struct virtio_device *device)
{
	uint32_t index = device->selected_queue;
	return index < device->ops->queue_count ? &device->queues[index] : NULL;
}

/* The guest may be reading, so each register changes in one store. */
static void show_register(struct virtio_device *device, size_t offset, uint32_t value)
{
	__atomic_store_n(&device->page[offset / sizeof(value)], value, __ATOMIC_RELEASE);
}

/* Must follow any change to what the guest can read. */
static void show(struct virtio_device *device)
{
	const struct virtq *queue = selected_queue(device);
	uint32_t word = device->device_features_word;

	if (!device->page)
		return;
	if (device->config)
		memcpy((char *)device->page + VIRTIO_MMIO_CONFIG, device->config,
		       device->config_size);
	show_register(device, VIRTIO_MMIO_DEVICE_FEATURES,
		      word < 2 ? (uint32_t)(offered_features(device) >> (32 * word)) : 0);
	show_register(device, VIRTIO_MMIO_QUEUE_NUM_MAX, queue ? VIRTQ_MAX_SIZE : 0);
	show_register(device, VIRTIO_MMIO_QUEUE_READY, queue && queue->ready);
	show_register(device, VIRTIO_MMIO_STATUS, device->status);
	show_register(device, VIRTIO_MMIO_INTERRUPT_STATUS, device->interrupt_status);
}

void virtio_show_in(struct virtio_device *device, uint32_t *page)
{
	device->page = page;
	show_register(device, VIRTIO_MMIO_MAGIC_VALUE, MMIO_MAGIC);
	show_register(device, VIRTIO_MMIO_VERSION, MMIO_VERSION);
	show_register(device, VIRTIO_MMIO_DEVICE_ID, device->ops->id);
	show_register(device, VIRTIO_MMIO_VENDOR_ID, VENDOR_ID);
	show(device);
}

void virtio_serve(struct virtio_device *device, uint32_t queue)
{
	if (device->status & VIRTIO_CONFIG_S_DRIVER_OK) {
		device->ops->notify(device, queue);
		virtio_announce(device);
	}
}

static void on_kick(struct watch *watch, uint32_t events)
{
	(void)events;
	struct virtio_kick *kick = container_of(watch, struct virtio_kick, watch);
	virtio_serve(kick->device, (uint32_t)(kick - kick->device->kicks));
}

int virtio_init(struct virtio_device *device, const struct virtio_ops *ops,
		struct device_host *host, uint32_t irq, struct error *err)
{
	*device = (struct virtio_device){ .ops = ops, .host = host, .irq = irq };

	for (uint32_t i = 0; i < ops->queue_count; i++) {
		struct virtio_kick *kick = &device->kicks[i];
		*kick = (struct virtio_kick){ { eventfd(0, EFD_CLOEXEC), on_kick }, device };
		if (kick->watch.fd < 0)
			return error_errno(err, "creating an eventfd");
		/* Every write is a new edge, so the counter never has to be read. */
		if (loop_add(host->loop, &kick->watch, EPOLLIN | EPOLLET, err) < 0)
			return error_result(err);
	}
	return 0;
}

void virtio_kick(struct virtio_device *device, uint32_t queue)
{
	eventfd_write(device->kicks[queue].watch.fd, 1);
}

void virtio_config_changed(struct virtio_device *device)
{
	/* A driver that has yet to start reads the configuration as it does. */
	if (device->status & VIRTIO_CONFIG_S_DRIVER_OK) {
		/* Pending from now on, so that a clone that is made first is told too. */
		device->interrupt_status |= VIRTIO_MMIO_INT_CONFIG;
		device->config_changed = true;
		virtio_kick(device, 0);
	}
	show(device);
}

void virtio_announce(struct virtio_device *device)
{
	uint32_t causes = device->config_changed ? VIRTIO_MMIO_INT_CONFIG : 0;

	device->config_changed = false;
	for (uint32_t i = 0; i < device->ops->queue_count; i++) {
		if (virtq_should_interrupt(&device->queues[i]))
			causes |= VIRTIO_MMIO_INT_VRING;
		if (device->queues[i].broken && !(device->status & VIRTIO_CONFIG_S_NEEDS_RESET)) {
			device->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
			causes |= VIRTIO_MMIO_INT_CONFIG;
		}
	}
	if (causes) {
		device->interrupt_status |= causes;
		show(device);
		device->host->interrupt(device->host, device->irq);
	}
}

static void reset(struct virtio_device *device)
{
	if (device->ops->drain)
		device->ops->drain(device);
	if (device->ops->reset)
		device->ops->reset(device);

	device->status = 0;
	device->interrupt_status = 0;
	device->driver_features = 0;
	memset(device->queues, 0, sizeof(device->queues));
}

static void set_status(struct virtio_device *device, uint32_t status)
{
	if (status == 0) {
		reset(device);
		return;
	}

	if (device->driver_features & ~offered_features(device) ||
	    !(device->driver_features & FEATURE(VIRTIO_F_VERSION_1)))
		status &= ~(VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
	device->status |= status;

	for (uint32_t i = 0; status & VIRTIO_CONFIG_S_DRIVER_OK && i < device->ops->queue_count;
	     i++)
		virtio_kick(device, i);
}

static void set_word(uint64_t *value, uint32_t word, uint32_t bits)
{
	if (word < 2)
		memcpy((char *)value + word * sizeof(bits), &bits, sizeof(bits));
}

static bool enable_queue(struct virtio_device *device, struct virtq *queue)
{
	return virtq_enable(queue, device->host->memory,
			    device->driver_features & FEATURE(VIRTIO_RING_F_EVENT_IDX));
}

static void write_queue_register(struct virtio_device *device, uint64_t offset, uint32_t value)
{
	struct virtq *queue = selected_queue(device);
	if (!queue)
		return;

	if (queue->ready) {
		if (offset == VIRTIO_MMIO_QUEUE_READY && value == 0) {
			if (device->ops->drain)
				device->ops->drain(device);
			*queue = (struct virtq){ 0 };
		}
		return;
	}

	uint32_t word = offset / 4 % 2;
	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		queue->size = value;
		break;
	case VIRTIO_MMIO_QUEUE_READY:
		if (value == 1)
			enable_queue(device, queue);
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_word(&queue->desc_address, word, value);
		break;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_word(&queue->avail_address, word, value);
		break;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_word(&queue->used_address, word, value);
		break;
	default:
		break;
	}
}

static void write_register(struct virtio_device *device, uint64_t offset, uint32_t value)
{
	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		device->device_features_word = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		device->driver_features_word = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (!(device->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_word(&device->driver_features, device->driver_features_word, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		device->selected_queue = value;
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		if (value < device->ops->queue_count)
			virtio_kick(device, value);
		break;
	case VIRTIO_MMIO_INTERRUPT_ACK:
		device->interrupt_status &= ~value;
		break;
	case VIRTIO_MMIO_STATUS:
		set_status(device, value);
		break;
	default:
		write_queue_register(device, offset, value);
	}
}

void virtio_write(struct virtio_device *device, uint64_t offset, uint32_t value)
{
	write_register(device, offset, value);
	show(device);
}

static void transfer_queue(struct virtio_device *device, struct virtq *queue, struct state *state)
{
	state_field(state, queue->size);
	state_field(state, queue->desc_address);
	state_field(state, queue->avail_address);
	state_field(state, queue->used_address);
	state_flag(state, &queue->ready);
	state_flag(state, &queue->broken);
	state_field(state, queue->next_avail);
	state_field(state, queue->next_used);

	if (state->loading && queue->ready) {
		queue->ready = false;
		queue->announced_used = queue->next_used;
		state_require(state, enable_queue(device, queue), "an impossible virtqueue");
	}
}

void virtio_transfer(struct virtio_device *device, struct state *state, uint32_t slot)
{
	uint32_t id = device->ops->id;

	state_section(state, "VIRT", slot);
	state_field(state, id);
	state_field(state, device->status);
	state_field(state, device->interrupt_status);
	state_field(state, device->device_features_word);
	state_field(state, device->driver_features_word);
	state_field(state, device->driver_features);
	state_field(state, device->selected_queue);
	state_require(state, id == device->ops->id, "an unknown device");

	for (uint32_t i = 0; i < device->ops->queue_count; i++)
		transfer_queue(device, &device->queues[i], state);
	if (device->ops->transfer)
		device->ops->transfer(device, state);
	show(device);
}

void virtio_restored(struct virtio_device *device)
{
	for (uint32_t i = 0; i < device->ops->queue_count; i++)
		virtio_kick(device, i);
	if (device->interrupt_status)
		device->host->interrupt(device->host, device->irq);
}
