/*
 * On a full store, a write to own RAM or to a disk fails with SIGBUS, EFAULT or ENOSPC. The thread
 * that gets such a failure waits here and tries again, so the guest stalls and loses nothing.
 */
#pragma once

#include <stdbool.h>

/* `fd` is any file of the store, and stays open. */
void full_store_init(int fd);

/*
 * Sleeps a moment, and returns whether to try again. Returns false once this thread has kept
 * failing for a second although the store has room, which means that the failure has another cause.
 * Preserves errno, and may be called in a signal handler.
 */
bool full_store_wait(void);
