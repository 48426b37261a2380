/* The connection to a folder's server. A call waits for as long as there is none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "wire/folder_protocol.h"

/*
 * `on_notice` is called from within any function here, so it must make no call and free no node. A
 * new connection is a FOLDER_OVERFLOW, whose `now` is the time of the last message before it.
 */
void remote_init(int listener, void (*on_notice)(const struct folder_message *, const char *name));

/* Counts the connections. */
unsigned remote_epoch(void);

struct reply {
	struct folder_message head;
	const char *data; /* Valid until the next call. */
};

/* Returns 0 or a negative errno. */
int remote_call(struct folder_request *request, const char *path, const void *data, size_t size,
		struct reply *reply);

/* For a request that has no reply, and that the next connection has no use for. */
void remote_tell(struct folder_request *request, const char *path);

/* Takes a notice or a connection, or returns true once `fd` is readable. */
bool remote_wait(int fd);
