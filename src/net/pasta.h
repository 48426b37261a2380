/*
 * Without root, guests reach the outside through pasta(1), which turns the packets that leave the
 * hub (netns.h) into calls on the user's own sockets. It ends with the daemon. Any thread may call
 * these.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

/*
 * The first call starts a thread that keeps pasta running, and waits for its first try. Guests know
 * the host as `host_address`.
 */
void pasta_need(uint32_t host_address);

/* Fails, with the cause, if pasta is needed and is not running. */
int pasta_check(struct error *err);
