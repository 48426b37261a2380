/*
 * virtio-net (virtio 1.2, section 5.1) on a tap. Frames go straight between the tap and the guest's
 * buffers, so the device holds none: what a paused or hibernated guest has yet to receive waits in
 * the tap. Without a tap the link is down.
 */
#pragma once

#include <linux/virtio_net.h>

#include "devices/virtio.h"

struct net {
	struct virtio_device virtio;
	struct virtio_net_config config;
	struct watch tap; /* Edge-triggered. Its fd is -1 for none. */
	bool readable;
	bool held; /* Incoming frames are left waiting in the tap. */
	unsigned offloads;
	uint64_t last_frame_at; /* The now_ns() time of the last frame in either direction, or 0. */
};

/* `net` must be zeroed. */
int net_init(struct net *net, struct device_host *host, uint32_t irq, struct error *err);

/*
 * Takes ownership of `fd`: a non-blocking tap with virtio 1 headers and TAP_OFFLOADS, or -1 for no
 * tap.
 */
int net_set_tap(struct net *net, int fd, struct error *err);

void net_hold(struct net *net, bool held);
