/*
 * Keeps a published port from the host's other programs. The firewall carries its traffic, so
 * nothing is meant to reach this socket.
 */
#pragma once

#include "base/address.h"

/* Returns the socket, and fills in a port->host of 0. */
int port_reserve(struct port *port, struct error *err);

/* Once the firewall has the port: lets go of the clients that came before. */
void port_opened(const struct port *port, int socket);
