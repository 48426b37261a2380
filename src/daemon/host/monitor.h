/* The one thread that waits for every VM's timer, VMM, name server and tap, and for hang-ups. */
#pragma once

#include "base/loop.h"

int monitor_start(struct error *err);

/* Calls `watch->ready` on the monitor's thread for epoll `events`. A handler must not block. */
int monitor_add(struct watch *watch, uint32_t events, struct error *err);

/* Once this returns, the handler is not running and will not run. The caller holds no mutex. */
void monitor_remove(struct watch *watch);

/* Keeps every handler from running, and returns the loop, for base/loop.h's functions. */
int monitor_lock(void);
void monitor_unlock(void);
