#include "loop.h"

#include <limits.h>

#include "base/util.h"
#include "support.h"

/* A century, which keeps deadlines from overflowing. */
#define MAX_TIMER_MS (UINT64_C(100) * 365 * 24 * 3600 * 1000)

static int epoll_fd;
static LIST_HEAD(, timer) timers;

void loop_init(void)
{
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (epoll_fd < 0)
		die("creating the event loop");
}

void watch_set(struct watch *watch, uint32_t events)
{
	if (watch->fd < 0 || watch->events == events)
		return;

	int operation = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
	struct epoll_event event = { .events = events, .data.ptr = watch };
	if (epoll_ctl(epoll_fd, operation, watch->fd, &event) < 0)
		die("watching a descriptor");
	watch->events = events;
}

void watch_close(struct watch *watch)
{
	/* Closing alone would leave it watched while a child holds a copy. */
	watch_set(watch, 0);
	close_fd(&watch->fd);
}

void timer_start(struct timer *timer, uint64_t ms)
{
	timer_stop(timer);
	timer->deadline = now_ns() + MIN(ms, MAX_TIMER_MS) * NS_PER_MS;
	LIST_INSERT_HEAD(&timers, timer, link);
}

void timer_stop(struct timer *timer)
{
	if (timer->deadline)
		LIST_REMOVE(timer, link);
	timer->deadline = 0;
}

static struct timer *next_timer(void)
{
	struct timer *next = NULL;
	struct timer *timer;
	LIST_FOREACH (timer, &timers, link)
		if (!next || timer->deadline < next->deadline)
			next = timer;
	return next;
}

void loop_step(void)
{
	int timeout_ms = -1;
	struct timer *timer = next_timer();
	if (timer) {
		uint64_t now = now_ns();
		if (timer->deadline <= now) {
			timer_stop(timer);
			timer->handler(timer->owner);
			return;
		}
		timeout_ms = (int)MIN(DIV_ROUND_UP(timer->deadline - now, NS_PER_MS), INT_MAX);
	}

	/* epoll serves ready descriptors in turn, so one at a time starves none. */
	struct epoll_event event;
	if (epoll_wait(epoll_fd, &event, 1, timeout_ms) == 1) {
		struct watch *watch = event.data.ptr;
		watch->handler(watch->owner);
	}
}
