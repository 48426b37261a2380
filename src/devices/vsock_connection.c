#include "devices/vsock_connection.h"

#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "memory/full_store.h"

#define CREDIT_UPDATE_THRESHOLD (VSOCK_BUFFER_SIZE / 8)

struct vsock_connection *connection_new(struct vsock *vsock, enum vsock_kind kind,
					struct vsock_ports ports)
{
	uint32_t slot = 0;
	while (slot < vsock->slots_used && vsock->connections[slot].kind != VSOCK_FREE)
		slot++;
	if (slot == VSOCK_MAX_CONNECTIONS)
		return NULL;
	vsock->slots_used = MAX(vsock->slots_used, slot + 1);

	struct vsock_connection *c = &vsock->connections[slot];
	*c = (struct vsock_connection){
		.vsock = vsock,
		.kind = kind,
		.host_port = ports.host,
		.guest_port = ports.guest,
		.socket.fd = -1,
	};
	return c;
}

struct vsock_connection *connection_find(struct vsock *vsock, struct vsock_ports ports)
{
	for_each_connection (c, vsock)
		if (c->kind != VSOCK_FREE && c->host_port == ports.host &&
		    c->guest_port == ports.guest)
			return c;
	return NULL;
}

static void close_socket(struct vsock_connection *c)
{
	loop_close(c->vsock->virtio.host->loop, &c->socket);
	free(take_ptr(c->backlog));
	c->backlog_size = 0;
	c->readable = false;
}

void connection_free(struct vsock_connection *c)
{
	struct vsock *vsock = c->vsock;

	close_socket(c);
	c->kind = VSOCK_FREE;
	c->owed = 0;
	c->established = false;
	while (vsock->slots_used > 0 &&
	       vsock->connections[vsock->slots_used - 1].kind == VSOCK_FREE)
		vsock->slots_used--;
}

void connection_reset(struct vsock_connection *c)
{
	close_socket(c);
	c->established = false;
	c->owed = OWED(RST);
}

void connection_guest_gone(struct vsock_connection *c)
{
	c->established = false;
	c->guest_gone = true;
	c->owed = 0;
	if (c->backlog_size == 0)
		connection_free(c);
}

static void consume(struct vsock_connection *c, uint32_t size)
{
	c->consumed += size;
	if (c->established && c->consumed - c->consumed_told >= CREDIT_UPDATE_THRESHOLD)
		c->owed |= OWED(CREDIT_UPDATE);
}

/* Returns how much the socket took. A peer that has gone takes everything. */
static uint32_t write_socket(struct vsock_connection *c, struct iovec *iov, uint32_t count,
			     uint32_t size)
{
	struct msghdr message = { .msg_iov = iov, .msg_iovlen = count };
	ssize_t written = sendmsg(c->socket.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (written < 0)
		written = errno == EAGAIN ? 0 : size;
	consume(c, (uint32_t)written);
	return (uint32_t)written;
}

static void flush_backlog(struct vsock_connection *c)
{
	struct iovec iov = { c->backlog, c->backlog_size };
	uint32_t written = write_socket(c, &iov, 1, c->backlog_size);

	c->backlog_size -= written;
	memmove(c->backlog, c->backlog + written, c->backlog_size);
	if (c->guest_gone && c->backlog_size == 0)
		connection_free(c);
}

static void deliver_to_socket(struct vsock_connection *c, struct buffers *data)
{
	uint32_t size = (uint32_t)data->size;

	if (c->socket.fd < 0) {
		consume(c, size);
		return;
	}
	if (size > VSOCK_BUFFER_SIZE - c->backlog_size) {
		connection_reset(c); /* The guest has overrun its credit. */
		return;
	}

	if (c->backlog_size == 0)
		buffers_read(data, NULL, write_socket(c, data->iov, data->count, size));
	size = (uint32_t)data->size;
	if (size == 0)
		return;

	if (!c->backlog && !(c->backlog = malloc(VSOCK_BUFFER_SIZE))) {
		connection_reset(c);
		return;
	}
	buffers_read(data, c->backlog + c->backlog_size, size);
	c->backlog_size += size;
}

void connection_deliver(struct vsock_connection *c, struct buffers *data)
{
	struct vsock *vsock = c->vsock;
	uint8_t status;

	switch (c->kind) {
	case VSOCK_SOCKET:
		deliver_to_socket(c, data);
		break;
	case VSOCK_LOG:
		for (uint32_t i = 0; i < data->count; i++)
			guest_log_write(vsock->virtio.host->log, data->iov[i].iov_base,
					data->iov[i].iov_len);
		consume(c, (uint32_t)data->size);
		break;
	case VSOCK_EXIT_STATUS:
		if (buffers_read(data, &status, sizeof(status)))
			vsock->exit_status = status;
		connection_reset(c);
		break;
	default:
		break;
	}
}

static void on_socket(struct watch *watch, uint32_t events)
{
	struct vsock_connection *c = container_of(watch, struct vsock_connection, socket);
	struct vsock *vsock = c->vsock;

	/* A vCPU may have reset the device since the loop took this event. */
	if (c->socket.fd < 0)
		return;
	if (events & EPOLLHUP && c->owed & OWED(REQUEST)) {
		connection_free(c); /* The client gave up before the guest heard of it. */
		return;
	}

	if (events & (EPOLLIN | EPOLLHUP))
		c->readable = true;
	if (c->backlog_size > 0)
		flush_backlog(c);
	if (c->owed || connection_sendable(c) > 0)
		virtio_serve(&vsock->virtio, VSOCK_QUEUE_RX);
}

int connection_watch(struct vsock_connection *c, int fd, struct error *err)
{
	c->socket = (struct watch){ fd, on_socket };
	return loop_add(c->vsock->virtio.host->loop, &c->socket, EPOLLIN | EPOLLOUT | EPOLLET, err);
}

uint32_t connection_sendable(const struct vsock_connection *c)
{
	uint32_t in_flight = c->sent - c->guest_consumed;
	if (!c->established || !c->readable || in_flight >= c->guest_buffer)
		return 0;
	return c->guest_buffer - in_flight;
}

uint32_t connection_read(struct vsock_connection *c, const struct buffers *room)
{
	struct msghdr message = { .msg_iov = room->iov, .msg_iovlen = room->count };
	ssize_t size;
	do
		size = recvmsg(c->socket.fd, &message, MSG_DONTWAIT);
	while (size < 0 && errno == EFAULT && full_store_wait());

	if (size > 0) {
		buffers_written(room, c->vsock->virtio.host->memory);
		c->sent += (uint32_t)size;
		return (uint32_t)size;
	}

	c->readable = false;
	if (size == 0 || errno != EAGAIN) {
		/* The guest answers with a reset, once it has read what it was sent. */
		close_socket(c);
		c->owed |= OWED(SHUTDOWN);
	}
	return 0;
}
