/* The socket on which the service listens. */
#pragma once

#include "sandbox/bytes.h"

/*
 * `address` is HOST:PORT or a path. If it is NULL, the socket is the one that systemd has passed.
 * `bound` gets the address, with any port that was picked.
 */
int listen_on(const char *address, struct bytes *bound, struct error *err);
