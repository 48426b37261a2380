#include "base/loop.h"

#include "base/util.h"

int loop_create(struct error *err)
{
	int loop = epoll_create1(EPOLL_CLOEXEC);
	return loop < 0 ? error_errno(err, "creating an event loop") : loop;
}

int loop_add(int loop, struct watch *watch, uint32_t events, struct error *err)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	if (epoll_ctl(loop, EPOLL_CTL_ADD, watch->fd, &event) < 0)
		return error_errno(err, "watching a descriptor");
	return 0;
}

void loop_remove(int loop, struct watch *watch)
{
	epoll_ctl(loop, EPOLL_CTL_DEL, watch->fd, NULL);
}

void loop_close(int loop, struct watch *watch)
{
	/* Closing is not enough while the process that passed the descriptor still has it. */
	if (watch->fd >= 0)
		loop_remove(loop, watch);
	close_fd(&watch->fd);
}

struct watch *loop_next(int loop, int timeout_ms, uint32_t *events)
{
	struct epoll_event event;
	if (epoll_wait(loop, &event, 1, timeout_ms) != 1)
		return NULL;
	*events = event.events;
	return event.data.ptr;
}
