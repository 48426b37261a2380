/* Builds, sends and receives the frames of wire/agent_protocol.h, on a blocking socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "wire/agent_protocol.h"

struct frame {
	uint32_t type;
	uint32_t size;
	char *payload; /* Allocated; has a NUL after its `size` bytes. */
	bool overflowed;
};

void frame_free(struct frame *frame);
#define auto_frame __attribute__((cleanup(frame_free)))

/* Starts a request. A field that does not fit is reported by frame_send_request(). */
struct frame frame_request(enum agent_frame_type type);
void frame_add(struct frame *request, const char *key, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
int frame_send_request(int socket, const struct frame *request, struct error *err);

/* The value of the first field named `key` after the value `previous`, or NULL. */
const char *frame_next(const struct frame *request, const char *key, const char *previous);

int frame_send(int socket, uint32_t type, const void *payload, size_t size, struct error *err);

/*
 * Replaces *frame with the next one, reading nothing beyond it. Fails with ECONNRESET if the peer
 * has closed, EMSGSIZE past `max_size`, and ETIMEDOUT at `deadline` (see base/io.h).
 */
int frame_receive(int socket, struct frame *frame, size_t max_size, uint64_t deadline,
		  struct error *err);
