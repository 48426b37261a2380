/*
 * The verb `start`, which stays as the process's supervisor. One thread copies the output, and so
 * may wait for a slow reader. Another answers callers.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/io.h"
#include "helper.h"

#define MAX_FOLLOWERS 16
#define STALL_MS 30000

static struct {
	pid_t pid;
	int listener, input;
	bool is_tty;
	struct frame description;
	int followers[MAX_FOLLOWERS]; /* Atomic, and 0 if free. Only the main thread frees one. */
	pthread_mutex_t joining;
} process = { .input = -1, .joining = PTHREAD_MUTEX_INITIALIZER };

static void broadcast(uint32_t type, const void *payload, size_t size)
{
	give(type, payload, size);
	pthread_mutex_lock(&process.joining);
	pthread_mutex_unlock(&process.joining);
	for (int *slot = process.followers; slot < process.followers + MAX_FOLLOWERS; slot++) {
		int fd = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
		if (fd && !send_frame(fd, type, payload, size)) {
			__atomic_store_n(slot, 0, __ATOMIC_RELEASE);
			close(fd);
		}
	}
}

static int *free_slot(void)
{
	for (int *slot = process.followers; slot < process.followers + MAX_FOLLOWERS; slot++)
		if (!__atomic_load_n(slot, __ATOMIC_ACQUIRE))
			return slot;
	return NULL;
}

static void answer(int *caller)
{
	struct ucred peer;
	char call;

	limit_stalls(*caller, STALL_MS);
	if (getsockopt(*caller, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) < 0 ||
	    peer.uid != 0 || read(*caller, &call, 1) != 1)
		return;

	int *slot = call == CALL_FOLLOW ? free_slot() : NULL;
	if (call == CALL_EOF && !process.is_tty)
		close_fd(&process.input);
	if (call == CALL_FOLLOW && !slot)
		return;
	/* The answer may lead at once to more output, which a follower must not miss. */
	pthread_mutex_lock(&process.joining);
	send_frame(*caller, HELPER_PROCESS, process.description.payload, process.description.size);
	if (slot)
		__atomic_store_n(slot, take_fd(caller), __ATOMIC_RELEASE);
	pthread_mutex_unlock(&process.joining);
	if (call == CALL_INPUT)
		send_with_fds(*caller, "", 1, &process.input, process.input >= 0);
}

static void *answer_callers(void *unused)
{
	for (;;) {
		auto_fd int caller = accept4(process.listener, NULL, NULL, SOCK_CLOEXEC);
		if (caller < 0)
			return unused;
		answer(&caller);
	}
}

static void listen_for_callers(void)
{
	struct sockaddr_un address;
	socklen_t size = supervisor_address(&address, (uint64_t)process.pid);

	process.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (bind(process.listener, (void *)&address, size) < 0 ||
	    listen(process.listener, SOMAXCONN) < 0 ||
	    (errno = pthread_create(&(pthread_t){ 0 }, NULL, answer_callers, NULL))) {
		kill(-process.pid, SIGKILL);
		refuse_errno("cannot supervise process %d", process.pid);
	}
}

/* Makes a pipe for the child's descriptor `fd`, and returns this process's end. */
static int add_pipe(posix_spawn_file_actions_t *actions, int fd, int theirs[3])
{
	int ends[2];
	bool is_input = fd == STDIN_FILENO;

	if (pipe2(ends, O_CLOEXEC) < 0)
		refuse_errno("cannot create %s", "a pipe");
	theirs[fd] = ends[!is_input];
	posix_spawn_file_actions_adddup2(actions, theirs[fd], fd);
	return ends[is_input];
}

/* The leader of a new session that opens a terminal gets it as its own. */
static int add_terminal(posix_spawn_file_actions_t *actions, const struct frame *request)
{
	struct winsize size = { (uint16_t)number_of(request, "rows"),
				(uint16_t)number_of(request, "cols") };
	struct termios modes;
	int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);

	if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0 ||
	    tcgetattr(master, &modes) < 0)
		refuse_errno("cannot open %s", "a terminal");
	modes.c_iflag |= IUTF8;
	tcsetattr(master, TCSANOW, &modes);
	posix_spawn_file_actions_addopen(actions, STDIN_FILENO, ptsname(master), O_RDWR, 0);
	posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO);
	setenv("TERM", "xterm", false);
	return master;
}

static void spawn(const posix_spawn_file_actions_t *actions, const struct frame *request)
{
	auto_free char **argv = (char **)allocate((request->size + 2) * sizeof(*argv));
	posix_spawnattr_t attributes;
	sigset_t all;

	for (size_t i = 0; (argv[i] = (char *)frame_next(request, "arg", i ? argv[i - 1] : NULL));)
		i++;
	/* E2B's clients ask for bash whatever the image. */
	if (!argv[0] || (strcmp(argv[0], "/bin/bash") == 0 && access(argv[0], X_OK) < 0))
		argv[0] = "/bin/sh";
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
	posix_spawnattr_setsigdefault(&attributes, &all);
	int failure = posix_spawnp(&process.pid, argv[0], actions, &attributes, argv, environ);
	if (failure)
		refuse(EINVAL, "cannot run %s: %s", argv[0], strerror(failure));
}

/* Gives its standard output and error, of which a terminal has only the first. */
static void start(const struct frame *request, int outputs[2])
{
	posix_spawn_file_actions_t actions;
	int theirs[3] = { -1, -1, -1 };
	auto_free char *cwd = path_of(request, "cwd");

	/* A home that is missing is no reason to run nothing. */
	if (chdir(cwd) < 0 && strcmp(request_text(request, "cwd"), "~") != 0)
		refuse(EINVAL, "cannot enter the working directory %s: %s", cwd, strerror(errno));
	posix_spawn_file_actions_init(&actions);
	process.is_tty = number_of(request, "rows");
	if (process.is_tty)
		outputs[0] = process.input = add_terminal(&actions, request);
	else if (request_flag(request, "stdin"))
		process.input = add_pipe(&actions, STDIN_FILENO, theirs);
	for (int i = 0; i < 2 && !process.is_tty; i++)
		outputs[i] = add_pipe(&actions, STDOUT_FILENO + i, theirs);
	spawn(&actions, request);
	for (int i = 0; i < 3; i++)
		close_fd(&theirs[i]);
}

/* Returns how much there was. A descriptor that has ended is no longer polled. */
static ssize_t copy_output(struct pollfd *output, uint32_t type)
{
	static char bytes[HELPER_CHUNK];
	ssize_t size = read(output->fd, bytes, sizeof(bytes));

	if (size <= 0)
		output->fd = -1;
	else if (type)
		broadcast(type, bytes, (size_t)size);
	return size;
}

/* Returns whether it was killed for its timeout. */
static bool await_exit(struct pollfd fds[3], uint64_t timeout_ms)
{
	uint64_t deadline = now_ns() + timeout_ms * NS_PER_MS;
	bool timed_out = false;

	while (!fds[2].revents) {
		uint64_t now = now_ns(),
			 left_ms = DIV_ROUND_UP(deadline - MIN(now, deadline), NS_PER_MS);
		if (timeout_ms && !left_ms && !timed_out)
			timed_out = kill(-process.pid, SIGKILL) == 0;
		poll(fds, 3, timeout_ms && left_ms ? (int)MIN(left_ms, INT_MAX) : -1);
		for (uint32_t i = 0; i < 2; i++)
			if (fds[i].revents)
				copy_output(&fds[i], HELPER_DATA + i);
	}
	/* No more than a pipe holds, since a process that it left behind may write for ever. */
	for (uint32_t i = 0; i < 2; i++)
		for (ssize_t left = MIB; left > 0 && poll(&fds[i], 1, 0) > 0;)
			left -= copy_output(&fds[i], HELPER_DATA + i);
	return timed_out;
}

void verb_start(const struct frame *request)
{
	int outputs[2] = { -1, -1 }, status = 0;
	struct frame ending = { 0 };

	start(request, outputs);
	frame_add(&process.description, "pid", "%d", process.pid);
	frame_add(&process.description, "tty", "%d", process.is_tty);
	frame_add(&process.description, "description", "%s", request_text(request, "description"));
	listen_for_callers();
	give(HELPER_PROCESS, process.description.payload, process.description.size);

	struct pollfd fds[] = { { outputs[0], POLLIN },
				{ outputs[1], POLLIN },
				{ pidfd_open(process.pid, 0), POLLIN } };
	frame_add(&ending, "timed_out", "%d", await_exit(fds, number_of(request, "timeout_ms")));
	shutdown(process.listener, SHUT_RDWR);
	waitpid(process.pid, &status, 0);
	frame_add(&ending, WIFEXITED(status) ? "status" : "signal", "%d",
		  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	broadcast(HELPER_EXIT, ending.payload, ending.size);

	/* What it left behind must not die of a broken pipe. */
	while (!process.is_tty && (fds[0].fd >= 0 || fds[1].fd >= 0) && poll(fds, 2, -1) > 0)
		copy_output(&fds[!fds[0].revents], 0);
}
