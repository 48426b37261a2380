/*
 * virtio-balloon (virtio 1.2, section 5.5), for free-page reporting alone: it never inflates.
 *
 * Page poisoning is not offered, because a borrowed page that the guest gives back then reads as
 * the frozen file does, not as the guest left it. A guest that relies on the content of free pages
 * does not report them.
 */
#pragma once

#include <linux/virtio_balloon.h>

#include "devices/virtio.h"

struct balloon {
	struct virtio_device virtio;
	struct virtio_balloon_config config;
	bool has_report;
	struct virtq_chain report; /* The unprocessed part of the current report. */
};

/* `balloon` must be zeroed. */
int balloon_init(struct balloon *balloon, struct device_host *host, uint32_t irq,
		 struct error *err);
