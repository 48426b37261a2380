/* The device: packets to and from the guest, and the saved connection table. */
#include <linux/virtio_ids.h>
#include <string.h>

#include "base/util.h"
#include "devices/vsock_connection.h"
#include "wire/agent_protocol.h"

#define HOST_CID 2
#define GUEST_CID 3
#define FIRST_HOST_PORT (1U << 30)
#define MAX_PACKET_SIZE (64U << 10)
#define SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)

static struct vsock *to_vsock(struct virtio_device *device)
{
	return container_of(device, struct vsock, virtio);
}

/* From the guest. */

/* A refusal that does not fit is dropped, and the guest's end times out. */
static void refuse(struct vsock *vsock, struct vsock_ports ports)
{
	if (vsock->refusal_count < VSOCK_MAX_REFUSALS)
		vsock->refusals[vsock->refusal_count++] = ports;
}

static struct vsock_connection *accept_from_guest(struct vsock *vsock, struct vsock_ports ports)
{
	if (ports.host != HOST_PORT_LOG && ports.host != HOST_PORT_EXIT_STATUS)
		return NULL;

	/* The guest may not crowd the host's connections out of the table. */
	uint32_t accepted = 0;
	for_each_connection (c, vsock)
		accepted += c->kind == VSOCK_LOG || c->kind == VSOCK_EXIT_STATUS;
	if (accepted >= 16)
		return NULL;

	struct vsock_connection *c = connection_new(
		vsock, ports.host == HOST_PORT_LOG ? VSOCK_LOG : VSOCK_EXIT_STATUS, ports);
	if (c) {
		c->established = true;
		c->owed = OWED(RESPONSE);
		vsock->agent_up = true;
	}
	return c;
}

static void handle_packet(struct vsock_connection *c, const struct virtio_vsock_hdr *header,
			  struct buffers *data)
{
	c->guest_buffer = header->buf_alloc;
	c->guest_consumed = header->fwd_cnt;

	switch (header->op) {
	case VIRTIO_VSOCK_OP_RESPONSE:
		c->established = !c->guest_gone && !(c->owed & OWED(RST));
		break;
	case VIRTIO_VSOCK_OP_RW:
		buffers_truncate(data, header->len);
		if (data->size != header->len || header->len > VSOCK_BUFFER_SIZE)
			connection_reset(c);
		else if (c->established)
			connection_deliver(c, data);
		break;
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		if (c->established)
			c->owed |= OWED(CREDIT_UPDATE);
		break;
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		/* The agent's protocol has no use for half a connection. */
		if (header->flags & VIRTIO_VSOCK_SHUTDOWN_SEND) {
			refuse(c->vsock, (struct vsock_ports){ c->host_port, c->guest_port });
			connection_guest_gone(c);
		}
		break;
	case VIRTIO_VSOCK_OP_RST:
		connection_guest_gone(c);
		break;
	default:
		break;
	}
}

static void receive_packet(struct vsock *vsock, struct buffers *packet)
{
	struct virtio_vsock_hdr header;
	if (!buffers_read(packet, &header, sizeof(header)) || header.src_cid != GUEST_CID ||
	    header.dst_cid != HOST_CID)
		return;

	struct vsock_ports ports = { .host = header.dst_port, .guest = header.src_port };
	struct vsock_connection *c = NULL;
	if (header.type == VIRTIO_VSOCK_TYPE_STREAM) {
		c = connection_find(vsock, ports);
		if (!c && header.op == VIRTIO_VSOCK_OP_REQUEST)
			c = accept_from_guest(vsock, ports);
	}

	if (c)
		handle_packet(c, &header, packet);
	else if (header.op != VIRTIO_VSOCK_OP_RST)
		refuse(vsock, ports);
}

static void receive_packets(struct vsock *vsock)
{
	struct virtq *queue = &vsock->virtio.queues[VSOCK_QUEUE_TX];
	struct virtq_chain chain;

	/* Few enough that a refusal for each of them fits. */
	for (int i = 0; i < VSOCK_MAX_REFUSALS / 2; i++) {
		if (!virtq_pop(queue, &chain))
			return;
		receive_packet(vsock, &chain.in);
		virtq_push(queue, chain.head, 0);
	}
	virtio_kick(&vsock->virtio, VSOCK_QUEUE_TX);
}

/* To the guest. */

static struct virtio_vsock_hdr make_header(struct vsock_ports ports, uint16_t op)
{
	return (struct virtio_vsock_hdr){
		.src_cid = HOST_CID,
		.dst_cid = GUEST_CID,
		.src_port = ports.host,
		.dst_port = ports.guest,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? SHUTDOWN_BOTH : 0,
		.buf_alloc = VSOCK_BUFFER_SIZE,
	};
}

/* Connections take turns, so that none starves another. */
static struct vsock_connection *next_sender(struct vsock *vsock)
{
	for (uint32_t i = 0; i < vsock->slots_used; i++) {
		uint32_t slot = (vsock->next_turn + i) % vsock->slots_used;
		struct vsock_connection *c = &vsock->connections[slot];
		bool held_back = c->owed & OWED(REQUEST) && !vsock->agent_up;

		if ((c->owed && !held_back) || connection_sendable(c) > 0) {
			vsock->next_turn = slot + 1;
			return c;
		}
	}
	return NULL;
}

/* Fills in the connection's next packet, whose data goes to `room`, unless it has none after all.
 */
static bool compose(struct vsock_connection *c, struct virtio_vsock_hdr *header,
		    struct buffers *room)
{
	struct vsock_ports ports = { c->host_port, c->guest_port };

	if (c->owed) {
		/* The numbers of the operations are also the order in which they may be sent. */
		*header = make_header(ports, (uint16_t)__builtin_ctz(c->owed));
		c->owed &= c->owed - 1;
	} else {
		*header = make_header(ports, VIRTIO_VSOCK_OP_RW);
		buffers_truncate(room, MIN(connection_sendable(c), MAX_PACKET_SIZE));
		header->len = connection_read(c, room);
		if (header->len == 0)
			return false;
	}

	header->fwd_cnt = c->consumed_told = c->consumed;
	if (header->op == VIRTIO_VSOCK_OP_RST)
		connection_free(c);
	return true;
}

/* Returns whether to try for another. If the guest has no buffer, it kicks when it adds one. */
static bool send_packet(struct vsock *vsock)
{
	struct virtq *queue = &vsock->virtio.queues[VSOCK_QUEUE_RX];
	struct vsock_connection *c = vsock->refusal_count ? NULL : next_sender(vsock);
	struct virtq_chain chain;
	struct virtio_vsock_hdr header;

	if ((!c && vsock->refusal_count == 0) || !virtq_pop(queue, &chain))
		return false;
	if (chain.out.size <= sizeof(header)) {
		queue->broken = true;
		return false;
	}

	struct iovec iov[VIRTQ_MAX_SEGMENTS];
	struct buffers room = { iov, chain.out.count, chain.out.size };
	memcpy(iov, chain.out.iov, room.count * sizeof(iov[0]));
	buffers_read(&room, NULL, sizeof(header));

	if (!c) {
		header = make_header(vsock->refusals[--vsock->refusal_count], VIRTIO_VSOCK_OP_RST);
	} else if (!compose(c, &header, &room)) {
		virtq_unpop(queue);
		return true;
	}
	buffers_write(&chain.out, vsock->virtio.host->memory, &header, sizeof(header));
	virtq_push(queue, chain.head, (uint32_t)sizeof(header) + header.len);
	return true;
}

static void notify(struct virtio_device *device, uint32_t queue)
{
	struct vsock *vsock = to_vsock(device);

	if (queue == VSOCK_QUEUE_TX)
		receive_packets(vsock);

	for (int i = 0; i < VIRTQ_MAX_SIZE; i++)
		if (!send_packet(vsock))
			return;
	virtio_kick(device, VSOCK_QUEUE_RX);
}

/* For the VMM. */

int vsock_connect(struct vsock *vsock, int fd, uint32_t port, bool background, struct error *err)
{
	/* Counting on, even in a clone, keeps a new connection from being taken for an old one. */
	struct vsock_ports ports = { .guest = port };
	do
		ports.host = FIRST_HOST_PORT + vsock->next_port++ % FIRST_HOST_PORT;
	while (connection_find(vsock, ports));

	struct vsock_connection *c = connection_new(vsock, VSOCK_SOCKET, ports);
	if (!c) {
		close(fd);
		return error_set(err, EBUSY, "it already has %d open connections",
				 VSOCK_MAX_CONNECTIONS);
	}
	c->owed = OWED(REQUEST);
	c->background = background;
	vsock->clients_ever += !background;

	/* The socket's first event, that it is writable, sends the request on its way. */
	if (connection_watch(c, fd, err) < 0) {
		connection_free(c);
		return error_result(err);
	}
	return 0;
}

uint32_t vsock_count_clients(const struct vsock *vsock)
{
	uint32_t count = 0;
	for (const struct vsock_connection *c = vsock->connections;
	     c < vsock->connections + vsock->slots_used; c++)
		count += c->kind == VSOCK_SOCKET && c->socket.fd >= 0 && !c->background;
	return count;
}

void vsock_reset_inherited(struct vsock *vsock)
{
	for_each_connection (c, vsock)
		if (c->kind == VSOCK_INHERITED)
			connection_reset(c);
	virtio_kick(&vsock->virtio, VSOCK_QUEUE_RX);
}

/* A driver resets the device as it loads: connections that wait for the agent must survive that. */
static void reset(struct virtio_device *device)
{
	struct vsock *vsock = to_vsock(device);

	for_each_connection (c, vsock)
		if (c->kind != VSOCK_FREE && !(c->owed & OWED(REQUEST)))
			connection_free(c);
	vsock->refusal_count = 0;
	vsock->agent_up = false;
}

static void transfer_connection(struct vsock_connection *c, struct state *state)
{
	state_field(state, c->kind);
	state_field(state, c->host_port);
	state_field(state, c->guest_port);
	state_field(state, c->owed);
	state_field(state, c->consumed);
	state_field(state, c->consumed_told);
	state_flag(state, &c->established);
	if (!state->loading)
		return;

	state_require(state, c->kind <= VSOCK_EXIT_STATUS, "an unknown kind of connection");
	c->owed &= OWED(RESPONSE) | OWED(RST) | OWED(CREDIT_UPDATE);
	if (c->kind == VSOCK_SOCKET)
		c->kind = VSOCK_INHERITED;
	if (c->kind == VSOCK_INHERITED || c->kind == VSOCK_FREE)
		c->owed = 0;
}

static void transfer(struct virtio_device *device, struct state *state)
{
	struct vsock *vsock = to_vsock(device);

	state_flag(state, &vsock->agent_up);
	state_field(state, vsock->exit_status);
	state_field(state, vsock->next_port);
	state_field(state, vsock->refusal_count);
	state_field(state, vsock->slots_used);
	if (!state_require(state,
			   vsock->refusal_count <= VSOCK_MAX_REFUSALS &&
				   vsock->slots_used <= VSOCK_MAX_CONNECTIONS,
			   "too many vsock connections")) {
		vsock->refusal_count = vsock->slots_used = 0;
		return;
	}

	for (uint32_t i = 0; i < vsock->refusal_count; i++) {
		state_field(state, vsock->refusals[i].host);
		state_field(state, vsock->refusals[i].guest);
	}
	for_each_connection (c, vsock) {
		if (state->loading)
			*c = (struct vsock_connection){ .vsock = vsock, .socket.fd = -1 };
		transfer_connection(c, state);
	}
}

static const struct virtio_ops vsock_ops = {
	.id = VIRTIO_ID_VSOCK,
	.queue_count = 3, /* The third, for events, is never used. */
	.busy_queues = 1 << VSOCK_QUEUE_RX | 1 << VSOCK_QUEUE_TX,
	.notify = notify,
	.reset = reset,
	.transfer = transfer,
};

int vsock_init(struct vsock *vsock, struct device_host *host, uint32_t irq, struct error *err)
{
	if (virtio_init(&vsock->virtio, &vsock_ops, host, irq, err) < 0)
		return error_result(err);

	vsock->config.guest_cid = GUEST_CID;
	vsock->virtio.config = &vsock->config;
	vsock->virtio.config_size = sizeof(vsock->config);
	vsock->exit_status = -1;
	return 0;
}
