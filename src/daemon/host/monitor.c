#include "daemon/host/monitor.h"

#include <poll.h>

#include "base/io.h"
#include "base/thread.h"

static int loop = -1;
/* Held from taking an event until its handler returns. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *dispatch(void *unused)
{
	while (wait_for(loop, POLLIN, NO_DEADLINE) == 0) {
		uint32_t events;
		hold(&lock);
		struct watch *watch = loop_next(loop, 0, &events);
		if (watch)
			watch->ready(watch, events);
	}
	return unused;
}

int monitor_start(struct error *err)
{
	loop = loop_create(err);
	return loop < 0 ? loop : thread_start(dispatch, NULL, err);
}

int monitor_add(struct watch *watch, uint32_t events, struct error *err)
{
	hold(&lock);
	return loop_add(loop, watch, events, err);
}

void monitor_remove(struct watch *watch)
{
	hold(&lock);
	loop_remove(loop, watch);
}

int monitor_lock(void)
{
	pthread_mutex_lock(&lock);
	return loop;
}

void monitor_unlock(void)
{
	pthread_mutex_unlock(&lock);
}
