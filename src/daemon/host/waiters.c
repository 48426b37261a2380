#include "daemon/host/waiters.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/util.h"

struct waiter {
	int fd;
	LIST_ENTRY(waiter) link;
};

int waiters_wait(struct waiters *waiters, pthread_mutex_t *lock, struct wait wait,
		 struct error *err)
{
	auto_fd int woken = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (woken < 0)
		return error_errno(err, "waiting");

	struct waiter waiter = { woken };
	struct pollfd fds[] = { { woken, POLLIN }, { wait.cancel }, { wait.input, POLLIN } };
	uint64_t now = now_ns(), left = MAX(wait.deadline, now) - now;
	struct timespec timeout = { (time_t)(left / NS_PER_S), (long)(left % NS_PER_S) };

	LIST_INSERT_HEAD(waiters, &waiter, link);
	pthread_mutex_unlock(lock);
	int ready =
		ppoll(fds, ARRAY_SIZE(fds), wait.deadline == UINT64_MAX ? NULL : &timeout, NULL);
	pthread_mutex_lock(lock);
	LIST_REMOVE(&waiter, link);

	if (fds[1].revents)
		return error_set(err, ECANCELED, "the wait was cancelled");
	return ready != 0 && !fds[2].revents;
}

void waiters_wake(const struct waiters *waiters)
{
	const struct waiter *waiter;
	LIST_FOREACH (waiter, waiters, link)
		eventfd_write(waiter->fd, 1);
}
