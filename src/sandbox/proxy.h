/*
 * Passes a request to a port of a guest's loopback, over a connection of its own. The guest's reply
 * is parsed and framed anew, so that it cannot answer a request that was not its own.
 */
#pragma once

#include "sandbox/http.h"

struct proxy_goal {
	char vm[NAME_SIZE];
	uint16_t port;
	uint64_t deadline;    /* A now_ns() time, at which even an open connection ends. */
	size_t prefix_length; /* Of the start of the request's target that is not the guest's. */
};

void proxy_route(struct request *request, const struct proxy_goal *goal);
