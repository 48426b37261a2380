/*
 * test-manners PROBE-KERNEL: uses all of libvmfork that needs no Linux guest, as a part of another
 * daemon would, and fails if the library does anything to the process. The store's daemon is not
 * yet running.
 */
#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <vmfork.h>

#include "base/util.h"

#define FORKS 8
#define MOST_FDS 256

#define CHECK(condition)                                                                           \
	((condition) ? (void)0 : __assert_fail(#condition, __FILE__, __LINE__, __func__))

struct process_state {
	bool is_open[MOST_FDS];
	void (*handlers[NSIG])(int);
	bool is_blocked[NSIG];
};

static struct process_state at_first;
static struct vmfork_store *store;

static void take_state(struct process_state *state)
{
	sigset_t mask;
	sigprocmask(SIG_BLOCK, NULL, &mask);
	for (int fd = 0; fd < MOST_FDS; fd++)
		state->is_open[fd] = fcntl(fd, F_GETFD) >= 0;
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = { 0 };
		sigaction(number, NULL, &action);
		state->handlers[number] = action.sa_handler;
		state->is_blocked[number] = sigismember(&mask, number) == 1;
	}
}

/* Returns how many descriptors the library holds. */
static int check_manners(void)
{
	struct process_state now = { 0 };
	int held = 0, entries = 0;
	take_state(&now);
	CHECK(!memcmp(now.handlers, at_first.handlers, sizeof(now.handlers)));
	CHECK(!memcmp(now.is_blocked, at_first.is_blocked, sizeof(now.is_blocked)));
	for (int fd = 0; fd < MOST_FDS; fd++) {
		CHECK(now.is_open[fd] == at_first.is_open[fd] || fcntl(fd, F_GETFD) == FD_CLOEXEC);
		held += now.is_open[fd] - at_first.is_open[fd];
	}

	auto_dir DIR *threads = opendir("/proc/self/task");
	while (threads && readdir(threads))
		entries++;
	CHECK(entries == 3);
	return held;
}

static void take_step(void)
{
	uint64_t now = now_ns(), deadline = MIN(vmfork_deadline(store), now + 100 * NS_PER_S);
	poll(&(struct pollfd){ vmfork_fd(store), POLLIN }, 1,
	     deadline > now ? (int)((deadline - now) / NS_PER_MS + 1) : 0);
	CHECK(now_ns() - now < 100 * NS_PER_S);
	CHECK(vmfork_step(store, NULL) == 0);
}

/* In an event loop's way, and past any others. */
static void await_events(struct vmfork_events *events, const char *type, int count)
{
	while (count > 0) {
		struct vmfork_result *event;
		int found = vmfork_events_next(events, &event, NULL);
		CHECK(found >= 0);
		if (!found) {
			take_step();
			continue;
		}
		count -= !strcmp(vmfork_result_string(event, "type"), type);
		vmfork_result_free(event);
	}
}

static int finish(struct vmfork_request *request, struct vmfork_result **result)
{
	int status = vmfork_request_wait(request, result, NULL);
	vmfork_request_free(request);
	return status;
}

static void fork_many_at_once(struct vmfork_events *events)
{
	struct vmfork_request *requests[FORKS];
	for (int i = 0; i < FORKS; i++)
		CHECK(vmfork_begin_fork(store, "first", NULL, &requests[i], NULL) == 0);
	CHECK(check_manners() > FORKS);
	await_events(events, "created", FORKS);

	struct vmfork_remove_options force = { sizeof(force), VMFORK_REMOVE_FORCE };
	for (int i = 0; i < FORKS; i++) {
		struct vmfork_result *forked;
		CHECK(finish(requests[i], &forked) == 0);
		CHECK(vmfork_begin_remove(store, vmfork_result_item(forked, "children", 0), &force,
					  &requests[i], NULL) == 0);
		vmfork_result_free(forked);
	}
	for (int i = 0; i < FORKS; i++)
		CHECK(finish(requests[i], NULL) == 0);
	await_events(events, "removed", FORKS);
}

static void give_up_in_every_way(void)
{
	struct vmfork_request *request;
	struct vmfork_result *result;
	CHECK(vmfork_begin(store, "vm.wait", "first", &request, NULL) == 0);
	vmfork_request_cancel(request);
	CHECK(finish(request, NULL) == -ECANCELED);
	CHECK(vmfork_pause(store, "absent", NULL, NULL) == -ENOENT);

	/* Descriptors that nobody takes. */
	CHECK(vmfork_call(store, "vm.logs", "{\"vm\": \"first\"}", NULL, NULL) == 0);
	CHECK(vmfork_begin(store, "vm.console", "first", &request, NULL) == 0);
	CHECK(finish(request, &result) == 0);
	check_manners();
	vmfork_result_free(result);
}

/* The library would send a request that was never read to the next daemon. */
static void await_all_requests_read(void)
{
	for (int fd = 0, unread; fd < MOST_FDS; fd++)
		while (!at_first.is_open[fd] && ioctl(fd, TIOCOUTQ, &unread) == 0 && unread > 0)
			poll(NULL, 0, 1);
}

static void outlast_the_daemon(struct vmfork_events *events)
{
	struct vmfork_result *result;
	int64_t pid;
	int fd = vmfork_fd(store);
	CHECK(vmfork_call(store, "version", NULL, &result, NULL) == 0);
	CHECK(vmfork_result_number(result, "pid", &pid) == 0);
	vmfork_result_free(result);

	struct vmfork_request *waiting;
	CHECK(vmfork_events_next(events, &result, NULL) == 0);
	CHECK(vmfork_begin(store, "vm.wait", "first", &waiting, NULL) == 0);
	await_all_requests_read();
	CHECK(vmfork_call(store, "daemon.stop", NULL, NULL, NULL) == 0);
	CHECK(finish(waiting, NULL) == -ECONNRESET);

	CHECK(vmfork_pause(store, "first", NULL, NULL) == 0);
	await_events(events, "paused", 1);
	CHECK(vmfork_fd(store) == fd);
}

static void free_in_a_child(struct vmfork_events *events)
{
	int status;
	struct vmfork_result *event;
	CHECK(vmfork_events_next(events, &event, NULL) == 0);
	if (fork() == 0) {
		vmfork_events_close(events);
		vmfork_close(store);
		_exit(check_manners());
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(vmfork_resume(store, "first", NULL, NULL) == 0);
	await_events(events, "running", 1);
}

int main(int argc, char **argv)
{
	struct vmfork_open_options may_start = { sizeof(may_start), VMFORK_OPEN_START_DAEMON };
	struct vmfork_run_options run = { sizeof(run), VMFORK_RUN_NO_AGENT, "first",
					  .kernel = argv[argc - 1], .memory = 32 * MIB };
	struct vmfork_events *events;
	struct vmfork_result *event;
	take_state(&at_first);

	CHECK(vmfork_open(NULL, &store, NULL) == 0);
	CHECK(vmfork_call(store, "version", NULL, NULL, NULL) == -ECONNREFUSED);
	vmfork_close(store);

	CHECK(vmfork_open(&may_start, &store, NULL) == 0);
	CHECK(vmfork_events_open(store, NULL, &events, NULL) == 0);
	CHECK(vmfork_run(store, &run, NULL, NULL) == 0);
	await_events(events, "running", 1);
	fork_many_at_once(events);
	give_up_in_every_way();
	outlast_the_daemon(events);
	free_in_a_child(events);

	vmfork_close(store);
	CHECK(vmfork_events_next(events, &event, NULL) == -ECANCELED);
	vmfork_events_close(events);
	return check_manners();
}
