/*
 * On a full store, a write to own RAM or to a disk fails: as SIGBUS, EFAULT or ENOSPC. Whoever
 * meets one waits here and tries again, so the guest stalls and loses nothing.
 */
#pragma once

#include <stdbool.h>

/* `fd` is any file of the store, and stays open. */
void full_store_init(int fd);

/*
 * Sleeps a moment. Returns false once this thread has failed for a second with room in the store,
 * so for another cause. It keeps errno, and may be called in a signal handler.
 */
bool full_store_wait(void);
