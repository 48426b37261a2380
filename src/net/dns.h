/*
 * A guest's name server: it passes each query to the host's own resolver, from the host's
 * namespace. Translating the packets would not do, since resolvers on loopback answer only there.
 */
#pragma once

#include "base/loop.h"

struct dns;

/* Serves the two sockets, which stay the caller's, from `loop`, whose handlers never block. NULL on
 * failure. */
struct dns *dns_start(int loop, int udp, int tcp, struct error *err);

/* Not while one of its handlers runs. Queries under way are finished. */
void dns_stop(int loop, struct dns **dns);
