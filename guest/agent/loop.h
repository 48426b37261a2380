/*
 * The agent's one event loop. Each step runs a single handler, so a handler may free anything
 * whose watches it has closed and whose timers it has stopped.
 */
#pragma once

#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

struct watch {
	int fd;
	void (*handler)(void *owner);
	void *owner;
	uint32_t events;
};

struct timer {
	void (*handler)(void *owner);
	void *owner;
	uint64_t deadline; /* A now_ns() time, or 0 when stopped. */
	LIST_ENTRY(timer) link;
};

void loop_init(void);
void loop_step(void);

/* Level-triggered. With no events, not even a hang-up is reported. */
void watch_set(struct watch *watch, uint32_t events);
/* Closes the descriptor, if it is open, and sets it to -1. */
void watch_close(struct watch *watch);

/* Fires once, `ms` from now, replacing any earlier deadline. */
void timer_start(struct timer *timer, uint64_t ms);
void timer_stop(struct timer *timer);
