/* virtio-rng: the host's random numbers. */
#pragma once

#include "devices/virtio.h"

int rng_init(struct virtio_device *rng, struct device_host *host, uint32_t irq, struct error *err);
