/*
 * The virtio-mmio transport (virtio 1.2, section 4.2), which every virtio device embeds.
 *
 * An interrupt costs the guest no exit to the VMM. No register changes by being read, so the guest
 * reads them from a read-only page. And KVM discards the acknowledgement of a busy device's used
 * buffers, so that bit of the interrupt status stays set: the line is edge-triggered and not
 * shared, and a driver finds out from the rings what is new.
 */
#pragma once

#include "devices/device.h"
#include "devices/virtq.h"

#define VIRTIO_MAX_QUEUES 3

struct virtio_device;

struct virtio_ops {
	uint32_t id;
	uint32_t queue_count;
	/* A bit for each queue that is busy enough for an ioeventfd. Each slows the VM's start. */
	uint32_t busy_queues;
	uint64_t features; /* In addition to the transport's features. */

	/*
	 * Called when the queue may have new requests. Serves a bounded number of them, and calls
	 * virtio_kick() if more remain.
	 */
	void (*notify)(struct virtio_device *device, uint32_t queue);

	/* The rest are optional. `drain` completes every request that has been popped. */
	void (*drain)(struct virtio_device *device);
	void (*reset)(struct virtio_device *device);
	void (*transfer)(struct virtio_device *device, struct state *state);
};

struct virtio_kick {
	struct watch watch; /* An eventfd. */
	struct virtio_device *device;
};

struct virtio_device {
	const struct virtio_ops *ops;
	struct device_host *host;
	uint32_t irq;
	uint32_t *page;
	uint64_t more_features; /* In addition to ops->features. */
	const void *config;
	size_t config_size;
	bool config_changed; /* The guest has yet to be interrupted for a change of `config`. */

	uint32_t status;
	uint32_t interrupt_status;
	uint32_t device_features_word;
	uint32_t driver_features_word;
	uint64_t driver_features;
	uint32_t selected_queue;
	struct virtq queues[VIRTIO_MAX_QUEUES];
	struct virtio_kick kicks[VIRTIO_MAX_QUEUES];
};

int virtio_init(struct virtio_device *device, const struct virtio_ops *ops,
		struct device_host *host, uint32_t irq, struct error *err);

/* From now on, keeps the registers in `page`, which is zeroed, for the guest to read. */
void virtio_show_in(struct virtio_device *device, uint32_t *page);

/* Handles the guest's write to a register. The configuration is read-only. */
void virtio_write(struct virtio_device *device, uint64_t offset, uint32_t value);

/* Has the loop call `notify` for a queue. */
void virtio_kick(struct virtio_device *device, uint32_t queue);

/* For handlers of the loop: calls `notify` now, and then virtio_announce(). */
void virtio_serve(struct virtio_device *device, uint32_t queue);

/* Tells the guest, once the loop runs, that the device's configuration has changed. */
void virtio_config_changed(struct virtio_device *device);

/*
 * Interrupts the guest if its driver wants to hear of the completed requests, or if a queue has
 * broken.
 */
void virtio_announce(struct virtio_device *device);

/* Saves a drained device, or loads one. Loading does not interrupt the guest. */
void virtio_transfer(struct virtio_device *device, struct state *state, uint32_t slot);

/* After the interrupt controllers are restored: repeats any kick or interrupt that was pending. */
void virtio_restored(struct virtio_device *device);
