/*
 * Without root, the host's packets cannot be routed to a VM. So a thread for each VM that has
 * published ports copies between their sockets on the host and the VM's address in the hub
 * (netns.h).
 */
#pragma once

#include <stddef.h>

#include "base/address.h"

struct relay;

/* `sockets` are the ports' reservations (port.h), and must outlast it. Returns NULL on failure. */
struct relay *relay_start(uint32_t address, const struct port *ports, const int *sockets,
			  size_t count, struct error *err);

/* Resets its connections. Those that are yet to be accepted wait for the next relay. */
void relay_stop(struct relay **relay);
