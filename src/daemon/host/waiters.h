/* A condition variable whose wait also ends when a descriptor hangs up or becomes readable. */
#pragma once

#include <sys/queue.h>

#include "base/thread.h"

LIST_HEAD(waiters, waiter);

struct wait {
	int cancel;	   /* The wait fails with ECANCELED once this hangs up. Or -1. */
	int input;	   /* The wait ends once this is readable. Or -1. */
	uint64_t deadline; /* A now_ns() time, or NO_DEADLINE. */
};

#define WAIT_UNLESS(cancel) ((struct wait){ cancel, -1, UINT64_MAX })

/*
 * The caller of either function holds `lock`, which a wait releases meanwhile. A wait returns 1 if
 * waiters_wake() ended it, and 0 if `input` or the deadline did.
 */
int waiters_wait(struct waiters *waiters, pthread_mutex_t *lock, struct wait wait,
		 struct error *err);
void waiters_wake(const struct waiters *waiters);
