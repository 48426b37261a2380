#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/process.h"
#include "base/util.h"

#define STREAM_COUNT 3

/*
 * The child runs in its parent's memory. So it allocates nothing and makes raw system calls: libc's
 * setuid() would change the parent's threads, and a sanitizer would take the child for its parent.
 */
#define IN_CHILD __attribute__((no_sanitize("address", "thread")))

struct child {
	const struct spawn *spawn;
	const struct peer *user; /* NULL to stay this user. */
	pid_t parent;
	/* fds[N] becomes the child's descriptor N, unless it is negative. */
	int fds[STREAM_COUNT + SPAWN_MAX_FDS];
	int fd_count;
	int failure; /* An errno. */
};

struct kernel_sigaction {
	sighandler_t handler;
	uint64_t flags, restorer, mask;
};

IN_CHILD static void block_signals(uint64_t mask, uint64_t *old)
{
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, old, sizeof(mask));
}

/* None of the parent's handlers may run in the child. */
IN_CHILD static void reset_signals(bool even_ignored)
{
	static const struct kernel_sigaction by_default = { SIG_DFL };

	for (int number = 1; number < NSIG; number++) {
		struct kernel_sigaction old = by_default;
		syscall(SYS_rt_sigaction, number, NULL, &old, sizeof(old.mask));
		if (old.handler != SIG_DFL && (even_ignored || old.handler != SIG_IGN))
			syscall(SYS_rt_sigaction, number, &by_default, NULL, sizeof(old.mask));
	}
	block_signals(0, NULL);
}

IN_CHILD static bool arrange_fds(struct child *child)
{
	int *fds = child->fds, count = child->fd_count;

	/* A source that has the number of a target is moved out of the way first. */
	for (int i = 0; i < count; i++)
		if (fds[i] >= 0 && fds[i] < count &&
		    (fds[i] = (int)syscall(SYS_fcntl, fds[i], F_DUPFD_CLOEXEC, count)) < 0)
			return false;
	for (int i = 0; i < count; i++)
		if (fds[i] >= 0 && syscall(SYS_dup3, fds[i], i, 0) < 0)
			return false;
	return child->spawn->inherits_fds || syscall(SYS_close_range, count, ~0U, 0) == 0;
}

IN_CHILD static bool limit_file_size(uint64_t size)
{
	struct rlimit limit = { size, size };
	/* EPERM means that the limit is lower already. */
	return !size || syscall(SYS_setrlimit, RLIMIT_FSIZE, &limit) == 0 || errno == EPERM;
}

IN_CHILD static bool become_user(const struct peer *user)
{
	return !user ||
	       (syscall(SYS_setgroups, user->group_count, user->groups) == 0 &&
		syscall(SYS_setgid, user->gid) == 0 && syscall(SYS_setuid, user->uid) == 0);
}

/* Comes after the change of user, which clears the signal. The parent may have died by then. */
IN_CHILD static bool follow_parent(const struct child *child)
{
	long number = child->spawn->orphan_signal;
	return !number || (syscall(SYS_prctl, PR_SET_PDEATHSIG, number) == 0 &&
			   syscall(SYS_getppid) == child->parent);
}

IN_CHILD static int child_main(void *argument)
{
	struct child *child = argument;
	const struct spawn *spawn = child->spawn;

	if ((!spawn->is_detached || syscall(SYS_setsid) >= 0) && arrange_fds(child) &&
	    limit_file_size(spawn->max_file_size) && become_user(child->user) &&
	    follow_parent(child)) {
		reset_signals(spawn->is_detached);
		execvpe(spawn->argv[0], (char *const *)spawn->argv, (char *const *)spawn->env);
	}
	child->failure = errno;
	return EXIT_FAILURE;
}

pid_t spawn_start(const struct spawn *spawn)
{
	auto_fd int input = spawn->is_detached ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
	if (spawn->is_detached && input < 0)
		return -1;

	struct child child = {
		.spawn = spawn,
		.user = spawn->user && peer_is_other(spawn->user) ? spawn->user : NULL,
		.parent = getpid(),
		.fds = { spawn->input ? *spawn->input : input, spawn->output, spawn->errors },
		.fd_count = STREAM_COUNT,
	};
	for (size_t i = 0; i < spawn->fd_count; i++)
		child.fds[child.fd_count++] = spawn->fds[i];

	pid_t pid;
	uint64_t mask;
	block_signals(UINT64_MAX, &mask);
	if (process_vfork(child_main, &child, 0, -1, &pid) < 0)
		child.failure = errno;
	else if (child.failure)
		(void)waitpid(pid, NULL, 0);
	block_signals(mask, NULL);

	errno = child.failure;
	return child.failure ? -1 : pid;
}
