/*
 * The services that the VMM gives to every device. Devices do no locking: the VMM calls them, from
 * the vCPUs' threads and from the loop, under one lock. The VMM stops the loop while the VM is
 * paused, so a device may touch guest memory only from a handler of the loop or from a register
 * access.
 */
#pragma once

#include "base/loop.h"
#include "devices/guest_log.h"
#include "memory/guest_memory.h"
#include "snapshot/state.h"

struct device_host {
	struct guest_memory *memory;
	struct guest_log *log;
	int loop;
	void (*interrupt)(struct device_host *host, uint32_t line);
};
