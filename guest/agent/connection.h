/*
 * Connections to and from the host, which never block the agent: in a clone, the inherited ones
 * stay silent for ever. Sending queues and cannot fail; a connection that breaks is closed from
 * the loop.
 */
#pragma once

#include "buffer.h"
#include "loop.h"
#include "wire/frame.h"

/* vsock allocates a packet in one piece, which past 32 KiB can fail on fragmented memory. */
#define VSOCK_MAX_PACKET ((size_t)31 << 10)

enum connection_state {
	CONNECTION_OPEN,
	CONNECTION_CLOSING,   /* To be closed once its queue is sent. */
	CONNECTION_LINGERING, /* The same, but the host is to close first. */
	CONNECTION_INHERITED, /* Being closed because it belongs to the original of this clone. */
};

struct connection {
	/* The owner sets these. on_close() runs just before the connection is freed. */
	void (*on_frame)(void *owner, const struct frame *frame);
	void (*on_close)(void *owner);
	void *owner;

	struct watch watch;
	enum connection_state state;
	uint64_t serial; /* In order of acceptance; 0 unless it is a request of the host's. */
	bool requested;
	struct agent_frame_header header;
	char *payload;
	size_t received; /* Of the header and payload together. */
	struct buffer queue;
	LIST_ENTRY(connection) link;
};

/* Takes over the connection. The request is valid during the call only. */
typedef void request_handler(struct connection *connection, const struct frame *request);

struct listener {
	struct watch watch;
	struct timer retry;
	void (*on_accept)(struct connection *connection);
};

/* Takes `fd`, a listening socket that does not block. */
void listener_start(struct listener *listener, int fd, void (*on_accept)(struct connection *));

/* Listens for the host's requests. */
void connections_listen(request_handler *handler);
void connections_close_before(const struct connection *first_kept);
/* Whether all that was sent has left, and every lingering connection has closed. */
bool connections_flushed(void);

/* A listening socket that does not block, or -1 with errno set. */
int listen_on_vsock(unsigned int port);
/* On a kernel with vsock loopback, any user of the guest can connect too. */
bool is_from_host(int socket);

/* A blocking socket connected to the host's `port`, or -1 with errno set. */
int connect_to_host(unsigned int port);
struct connection *connection_new(int socket);
void connection_close(struct connection *connection);

void connection_write(struct connection *connection, const void *bytes, size_t size);
void connection_send(struct connection *connection, uint32_t type, const void *payload,
		     size_t size);
/* Whether whoever feeds this connection should wait. */
bool connection_full(const struct connection *connection);

/* These send a last frame and give the connection up. on_close() is not called. */
void connection_finish(struct connection *connection, uint32_t type, const void *payload,
		       size_t size);
void connection_succeed(struct connection *connection);
void connection_fail(struct connection *connection, uint32_t status, const char *message);

/*
 * Ends the stream, and discards input until the host closes. Closing first, with stdin still on
 * its way, could reset the connection and lose the end of the output.
 */
void connection_linger(struct connection *connection);
