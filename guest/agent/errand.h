/* Requests that may block on a disk, and so are carried out by a child, on the request's socket. */
#pragma once

#include "connection.h"

/* Runs in the child. If it fails, the host is told why; so it fails only before its AGENT_OK. */
typedef int errand_fn(int socket, const struct frame *request, struct error *err);

void errand_start(struct connection *connection, const struct frame *request, errand_fn *run);
