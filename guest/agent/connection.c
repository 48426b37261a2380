#include "connection.h"

#include <string.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "base/util.h"
#include "support.h"

#define QUEUE_HIGH_WATER (128 * KIB)
#define CONNECT_TIMEOUT_S 60
#define ACCEPT_RETRY_MS 100

static LIST_HEAD(, connection) connections;
static request_handler *handle_request;
static uint64_t last_serial;

void connection_close(struct connection *connection)
{
	if (connection->on_close)
		connection->on_close(connection->owner);
	LIST_REMOVE(connection, link);
	watch_close(&connection->watch);
	buffer_free(&connection->queue);
	free(connection->payload);
	free(connection);
}

static void flush(struct connection *connection)
{
	struct buffer *queue = &connection->queue;
	int fd = connection->watch.fd;

	while (queue->size > 0) {
		ssize_t sent = send(fd, buffer_bytes(queue), MIN(queue->size, VSOCK_MAX_PACKET),
				    MSG_DONTWAIT | MSG_NOSIGNAL);
		if (sent < 0 && errno == EAGAIN)
			break;
		/* The loop will read the end of file, and close it when no caller holds it. */
		if (sent < 0)
			shutdown(fd, SHUT_RDWR);
		buffer_consume(queue, sent < 0 ? queue->size : (size_t)sent);
	}

	if (queue->size == 0 && connection->state == CONNECTION_LINGERING)
		shutdown(fd, SHUT_WR);
	watch_set(&connection->watch, queue->size > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void connection_write(struct connection *connection, const void *bytes, size_t size)
{
	buffer_append(&connection->queue, bytes, size);
	flush(connection);
}

void connection_send(struct connection *connection, uint32_t type, const void *payload, size_t size)
{
	struct agent_frame_header header = { .type = type, .size = (uint32_t)size };
	buffer_append(&connection->queue, &header, sizeof(header));
	connection_write(connection, payload, size);
}

bool connection_full(const struct connection *connection)
{
	return connection->queue.size >= QUEUE_HIGH_WATER;
}

void connection_finish(struct connection *connection, uint32_t type, const void *payload,
		       size_t size)
{
	connection->on_close = NULL;
	connection->state = CONNECTION_CLOSING;
	connection_send(connection, type, payload, size);
	if (connection->queue.size == 0)
		connection_close(connection);
}

void connection_succeed(struct connection *connection)
{
	connection_finish(connection, AGENT_OK, NULL, 0);
}

void connection_fail(struct connection *connection, uint32_t status, const char *message)
{
	struct buffer payload = { 0 };
	buffer_append(&payload, &status, sizeof(status));
	buffer_append(&payload, message, strlen(message));
	connection_finish(connection, AGENT_ERROR, buffer_bytes(&payload), payload.size);
	buffer_free(&payload);
}

void connection_linger(struct connection *connection)
{
	connection->state = CONNECTION_LINGERING;
	flush(connection);
}

/*
 * Reads the part of the frame that starts at `offset`. Returns whether all of it is there; if not,
 * the connection may have been closed.
 */
static bool receive_part(struct connection *connection, void *part, size_t offset, size_t size)
{
	size_t done = connection->received - offset;
	if (done >= size)
		return true;

	ssize_t got = recv(connection->watch.fd, (char *)part + done, size - done, MSG_DONTWAIT);
	if (got > 0)
		connection->received += (size_t)got;
	else if (got == 0 || errno != EAGAIN)
		connection_close(connection);
	return got == (ssize_t)(size - done);
}

/* Reads nothing beyond the frame, because a file copy passes the socket to a child. */
static void receive(struct connection *connection)
{
	struct agent_frame_header *header = &connection->header;
	if (!receive_part(connection, header, 0, sizeof(*header)))
		return;
	if (header->size > (connection->requested ? AGENT_MAX_PAYLOAD : AGENT_MAX_REQUEST)) {
		if (connection->requested)
			connection_close(connection);
		else
			connection_fail(connection, STATUS_REFUSED, "the request is over 2 MiB");
		return;
	}

	if (!connection->payload)
		connection->payload = allocate((size_t)header->size + 1);
	if (!receive_part(connection, connection->payload, sizeof(*header), header->size))
		return;

	auto_frame struct frame frame = { header->type, header->size,
					  take_ptr(connection->payload) };
	connection->received = 0;
	if (!connection->requested) {
		connection->requested = true;
		handle_request(connection, &frame);
	} else if (connection->on_frame && connection->state == CONNECTION_OPEN) {
		connection->on_frame(connection->owner, &frame);
	}
}

static void on_ready(void *owner)
{
	struct connection *connection = owner;

	if (connection->queue.size > 0)
		flush(connection);
	if (connection->queue.size == 0 && connection->state == CONNECTION_CLOSING)
		connection_close(connection);
	else
		receive(connection);
}

struct connection *connection_new(int socket)
{
	struct connection *connection = allocate(sizeof(*connection));
	connection->watch = (struct watch){ socket, on_ready, connection };
	connection->requested = true;
	watch_set(&connection->watch, EPOLLIN);
	LIST_INSERT_HEAD(&connections, connection, link);
	return connection;
}

static void resume_accepting(void *owner)
{
	struct listener *listener = owner;
	watch_set(&listener->watch, EPOLLIN);
}

static void on_incoming(void *owner)
{
	struct listener *listener = owner;

	int socket = accept4(listener->watch.fd, NULL, NULL, SOCK_CLOEXEC);
	if (socket >= 0) {
		listener->on_accept(connection_new(socket));
	} else if (errno != EAGAIN) {
		/* Out of descriptors or memory: the listener stays readable, so do not spin. */
		watch_set(&listener->watch, 0);
		timer_start(&listener->retry, ACCEPT_RETRY_MS);
	}
}

void listener_start(struct listener *listener, int fd, void (*on_accept)(struct connection *))
{
	*listener = (struct listener){
		.watch = { fd, on_incoming, listener },
		.retry = { resume_accepting, listener },
		.on_accept = on_accept,
	};
	resume_accepting(listener);
}

bool is_from_host(int socket)
{
	struct sockaddr_vm peer = { 0 };
	return getpeername(socket, (void *)&peer, &(socklen_t){ sizeof(peer) }) == 0 &&
	       peer.svm_cid == VMADDR_CID_HOST;
}

static void await_request(struct connection *connection)
{
	if (!is_from_host(connection->watch.fd)) {
		connection_close(connection);
		return;
	}
	connection->serial = ++last_serial;
	connection->requested = false;
}

int listen_on_vsock(unsigned int port)
{
	struct sockaddr_vm address = {
		.svm_family = AF_VSOCK,
		.svm_cid = VMADDR_CID_ANY,
		.svm_port = port,
	};
	auto_fd int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return take_fd(&fd);
}

void connections_listen(request_handler *handler)
{
	static struct listener listener;
	int fd = listen_on_vsock(AGENT_PORT);
	if (fd < 0)
		die("cannot listen on vsock; a modular kernel needs kernel/modules-initrd");

	handle_request = handler;
	listener_start(&listener, fd, await_request);
}

int connect_to_host(unsigned int port)
{
	struct sockaddr_vm address = {
		.svm_family = AF_VSOCK,
		.svm_cid = VMADDR_CID_HOST,
		.svm_port = port,
	};
	/* The default of 2 seconds is too short for a busy host. */
	struct timeval timeout = { .tv_sec = CONNECT_TIMEOUT_S };

	auto_fd int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 ||
	    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &timeout, sizeof(timeout)) <
		    0 ||
	    connect(fd, (void *)&address, sizeof(address)) < 0)
		return -1;
	return take_fd(&fd);
}

void connections_close_before(const struct connection *first_kept)
{
	struct connection *next;
	for (struct connection *old = LIST_FIRST(&connections); old; old = next) {
		next = LIST_NEXT(old, link);
		if (old->serial > 0 && old->serial < first_kept->serial) {
			/* Unlike close(), this also reaches a child that shares the socket. */
			shutdown(old->watch.fd, SHUT_RDWR);
			old->state = CONNECTION_INHERITED;
			connection_close(old);
		}
	}
}

bool connections_flushed(void)
{
	const struct connection *connection;
	LIST_FOREACH (connection, &connections, link)
		if (connection->queue.size > 0 || connection->state != CONNECTION_OPEN)
			return false;
	return true;
}
