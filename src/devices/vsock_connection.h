/* One vsock connection: its place in the table, and its host side. Private to the device. */
#pragma once

#include "devices/vsock.h"

#define VSOCK_QUEUE_RX 0
#define VSOCK_QUEUE_TX 1

/* The credit that the guest is given on each connection, and so the most that a backlog holds. */
#define VSOCK_BUFFER_SIZE (256U << 10)

#define OWED(op) (1U << VIRTIO_VSOCK_OP_##op)

/* NOLINTBEGIN(bugprone-macro-parentheses): c is a declarator. */
#define for_each_connection(c, device)                                                             \
	for (struct vsock_connection *c = (device)->connections;                                   \
	     c < (device)->connections + (device)->slots_used; c++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These return NULL if the table is full, or has no such connection. */
struct vsock_connection *connection_new(struct vsock *vsock, enum vsock_kind kind,
					struct vsock_ports ports);
struct vsock_connection *connection_find(struct vsock *vsock, struct vsock_ports ports);
void connection_free(struct vsock_connection *c);

int connection_watch(struct vsock_connection *c, int fd, struct error *err);

/* Consumes data from the guest, and passes it to the connection's host side. */
void connection_deliver(struct vsock_connection *c, struct buffers *data);

/*
 * Call when the guest has closed its end. Data that the guest sent before still reaches the socket.
 */
void connection_guest_gone(struct vsock_connection *c);

/* Closes the socket, and queues a reset for the guest. The slot is freed once the reset is sent. */
void connection_reset(struct vsock_connection *c);

/* How much may be read from the socket and sent to the guest now. */
uint32_t connection_sendable(const struct vsock_connection *c);

/* Reads the socket into `room`. Returns 0 if the socket had no data, or has ended. */
uint32_t connection_read(struct vsock_connection *c, const struct buffers *room);
