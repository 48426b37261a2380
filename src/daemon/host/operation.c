#include "daemon/host/operation.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "base/util.h"
#include "daemon/host/monitor.h"

#define DEFAULT_LIMIT_NS (180 * NS_PER_S)
/* For a thread that has no operation, such as one that starts a command. */
#define LONE_REQUEST_LIMIT_NS (60 * NS_PER_S)
/* Nearly every operation ends by itself within this. */
#define STOP_GRACE_NS (2 * NS_PER_S)

static __thread struct operation *current;

static struct {
	pthread_mutex_t lock; /* Also guards the private fields of each operation. */
	pthread_cond_t changed;
	LIST_HEAD(, operation) list;
	size_t working; /* Those that are not merely replying. */
	bool is_stopping;
} all = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

static void cancel_locked(struct operation *operation, const char *reason)
{
	operation->cancelled = operation->cancelled ?: reason;
	close_fd(&operation->pipe[1]);
	if (operation->guarded >= 0)
		shutdown(operation->guarded, SHUT_RDWR);
}

void operation_cancel(struct operation *operation, const char *reason)
{
	hold(&all.lock);
	cancel_locked(operation, reason);
}

static void on_hang_up(struct watch *watch, uint32_t events)
{
	(void)events;
	operation_cancel(container_of(watch, struct operation, client), "the client has gone");
}

static bool enlist(struct operation *operation, bool waits)
{
	operation->guarded = operation->client.fd = -1;
	operation->is_replying = false;
	/* A removal must work with no descriptors left, so an operation can do without a pipe. */
	if (pipe2(operation->pipe, O_CLOEXEC) < 0)
		operation->pipe[0] = operation->pipe[1] = -1;

	hold(&all.lock);
	while (waits && all.is_stopping)
		pthread_cond_wait(&all.changed, &all.lock);
	if (all.is_stopping) {
		close_fd(&operation->pipe[0]);
		close_fd(&operation->pipe[1]);
		return false;
	}
	LIST_INSERT_HEAD(&all.list, operation, link);
	all.working++;
	operation_join(operation);
	return true;
}

int operation_begin(struct operation *operation, int client, struct error *err)
{
	if (!enlist(operation, false))
		return error_set(err, EAGAIN, "the daemon is stopping; try again");
	operation->client = (struct watch){ client, on_hang_up };
	return client < 0 ? 0 : monitor_add(&operation->client, EPOLLONESHOT, err);
}

void operation_begin_background(struct operation *operation)
{
	enlist(operation, true);
}

void operation_begin_reply(void)
{
	if (!current || current->is_replying)
		return;
	hold(&all.lock);
	current->is_replying = true;
	all.working--;
	if (all.is_stopping)
		pthread_cond_broadcast(&all.changed);
}

void operation_end(struct operation *operation)
{
	if (operation != current)
		return;
	if (operation->client.fd >= 0)
		monitor_remove(&operation->client);
	operation_begin_reply();
	operation_join(NULL);

	hold(&all.lock);
	LIST_REMOVE(operation, link);
	close_fd(&operation->pipe[0]);
	close_fd(&operation->pipe[1]);
	if (all.is_stopping)
		pthread_cond_broadcast(&all.changed);
}

struct operation *operation_current(void)
{
	return current;
}

void operation_join(struct operation *operation)
{
	current = operation;
	cancel_fd = operation ? operation->pipe[0] : -1;
}

int operation_check(struct error *err)
{
	hold(&all.lock);
	if (current && current->cancelled)
		return error_set(err, ECANCELED, "cancelled because %s", current->cancelled);
	return 0;
}

int operation_wait(int fd, uint64_t deadline)
{
	struct pollfd fds[] = { { fd, POLLIN }, { cancel_fd } };

	for (uint64_t now; (now = now_ns()) < deadline;)
		if (poll(fds, ARRAY_SIZE(fds),
			 (int)MIN(DIV_ROUND_UP(deadline - now, NS_PER_MS), INT_MAX)) > 0)
			return fds[0].revents ? 0 : -ECANCELED;
	return -ETIMEDOUT;
}

void operation_guard(int socket)
{
	if (!current)
		return;
	hold(&all.lock);
	current->guarded = socket;
	if (current->cancelled)
		cancel_locked(current, NULL);
}

uint64_t operation_deadline(unsigned *limit_s)
{
	uint64_t limit = current ? current->limit_ns ?: DEFAULT_LIMIT_NS : LONE_REQUEST_LIMIT_NS;

	*limit_s = (unsigned)DIV_ROUND_UP(limit, NS_PER_S);
	if (current && !current->deadline)
		current->deadline = now_ns() + limit;
	return current ? current->deadline : now_ns() + limit;
}

void operation_restart_deadline(void)
{
	current->deadline = 0;
}

void operation_set_limit(uint64_t limit_ns)
{
	current->limit_ns = limit_ns;
	operation_restart_deadline();
}

void operation_warn(const char *text)
{
	if (current)
		json_array_append_new(current->warnings, json_printable(text));
}

static void await_all_ended(uint64_t deadline)
{
	while (!LIST_EMPTY(&all.list) && now_ns() < deadline)
		thread_wait_until(&all.changed, &all.lock, deadline);
}

void operations_stop(void)
{
	struct operation *operation;

	hold(&all.lock);
	while (all.is_stopping)
		pthread_cond_wait(&all.changed, &all.lock);
	all.is_stopping = true;

	await_all_ended(now_ns() + STOP_GRACE_NS);
	LIST_FOREACH (operation, &all.list, link)
		cancel_locked(operation, "the daemon is stopping");
	while (all.working > 0)
		pthread_cond_wait(&all.changed, &all.lock);
	await_all_ended(now_ns() + NS_PER_S);
}

void operations_resume(void)
{
	hold(&all.lock);
	all.is_stopping = false;
	pthread_cond_broadcast(&all.changed);
}
