/*
 * An epoll loop that returns one event at a time, so that a handler may remove any watch. A loop is
 * just its epoll descriptor. A watch is owned by the structure that embeds it.
 */
#pragma once

#include <stddef.h>
#include <sys/epoll.h>

#include "base/error.h"

#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

int loop_create(struct error *err);
int loop_add(int loop, struct watch *watch, uint32_t events, struct error *err);
void loop_remove(int loop, struct watch *watch);

/* Stops watching and closes the descriptor, unless it is already -1. */
void loop_close(int loop, struct watch *watch);

/* The next watch that is ready, or NULL after `timeout_ms` (-1 for never) or a signal. */
struct watch *loop_next(int loop, int timeout_ms, uint32_t *events);
