/*
 * virtio-vsock (virtio 1.2, section 5.10), streams only. The host makes a connection by passing a
 * unix socket to the VMM. The guest can connect only to the two ports that the VMM serves itself
 * (wire/agent_protocol.h).
 *
 * Saving does not disturb a connection. In a restored VM, the connections that had a socket are
 * "inherited": open but silent, until vsock_reset_inherited(). The agent thus learns that it is in
 * a clone before it sees its clients disconnect. Otherwise it would kill their commands.
 */
#pragma once

#include <linux/virtio_vsock.h>

#include "devices/virtio.h"

#define VSOCK_MAX_CONNECTIONS 1024
#define VSOCK_MAX_REFUSALS 64

/* Saved in state files. */
enum vsock_kind {
	VSOCK_FREE,
	VSOCK_SOCKET,
	VSOCK_INHERITED,
	VSOCK_LOG,
	VSOCK_EXIT_STATUS,
};

struct vsock_connection {
	struct vsock *vsock;
	uint8_t kind;
	uint32_t host_port;
	uint32_t guest_port;
	uint32_t owed;	  /* A bit for each VIRTIO_VSOCK_OP_* that the guest is to be sent. */
	bool established; /* The guest has accepted the connection, and has not closed it. */
	bool guest_gone;

	/* Credit. All but guest_buffer are byte counts that wrap. */
	uint32_t guest_buffer;
	uint32_t guest_consumed;
	uint32_t sent;
	uint32_t consumed;
	uint32_t consumed_told;

	/* For VSOCK_SOCKET. The socket is edge-triggered; its fd is -1 once it has ended. */
	struct watch socket;
	bool readable;
	bool background;
	uint8_t *backlog; /* What the guest has sent and the socket has not yet taken. */
	uint32_t backlog_size;
};

struct vsock_ports {
	uint32_t host;
	uint32_t guest;
};

struct vsock {
	struct virtio_device virtio;
	struct virtio_vsock_config config;

	bool agent_up;
	int32_t exit_status; /* As the agent reported it, or -1. */
	uint32_t next_port;
	uint32_t clients_ever; /* Clients since this VMM started. Not saved. */

	/* Resets owed for packets that belong to no connection. */
	uint32_t refusal_count;
	struct vsock_ports refusals[VSOCK_MAX_REFUSALS];

	uint32_t next_turn;
	uint32_t slots_used; /* Entries of `connections` beyond this count are free. */
	struct vsock_connection connections[VSOCK_MAX_CONNECTIONS];
};

/* `vsock` must be zeroed. */
int vsock_init(struct vsock *vsock, struct device_host *host, uint32_t irq, struct error *err);

/* Takes ownership of the socket `fd`, and closes it if the guest refuses the connection. */
int vsock_connect(struct vsock *vsock, int fd, uint32_t port, bool background, struct error *err);

/* Counts the open sockets, other than those connected with `background`. */
uint32_t vsock_count_clients(const struct vsock *vsock);

void vsock_reset_inherited(struct vsock *vsock);
