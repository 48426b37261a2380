/*
 * Reserves a published port, by binding a socket to it, so that no other program on the host takes
 * it. For root the host's table carries the port's traffic, and the socket serves none. Otherwise a
 * relay (relay.h) serves it.
 */
#pragma once

#include "base/address.h"

/* Returns the socket. If port->host is 0, picks a free port and stores it there. */
int port_reserve(struct port *port, struct error *err);

/*
 * Call once the host's table has the port. Clients that came earlier are disconnected (TCP) or
 * redirected (UDP). From then on the socket ignores what reaches it while the table is missing,
 * so that TCP clients retransmit, and get through when the table is back.
 */
void port_opened(const struct port *port, int socket);
