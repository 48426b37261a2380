#include "child.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static LIST_HEAD(, child) children;

pid_t child_fork(struct child *child, int cgroup)
{
	/* Moving a process into a group afterwards would wait for an RCU grace period. */
	struct clone_args args = { .exit_signal = SIGCHLD };
	if (cgroup >= 0) {
		args.flags = CLONE_INTO_CGROUP;
		args.cgroup = (uint64_t)cgroup;
	}

	child->pid = (pid_t)syscall(SYS_clone3, &args, sizeof(args));
	if (child->pid > 0)
		LIST_INSERT_HEAD(&children, child, link);
	return child->pid;
}

void child_leave_agent(int keep)
{
	close_range(STDERR_FILENO + 1, (unsigned int)keep - 1, 0);
	close_range((unsigned int)keep + 1, ~0U, 0);

	/* As PID 1 the agent is safe from the OOM killer without an adjustment to inherit. */
	if (getppid() != 1)
		(void)write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "0");

	/* The agent only ever blocks signals, so their dispositions are still the defaults. */
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static struct child *find_child(pid_t pid)
{
	struct child *child;
	LIST_FOREACH (child, &children, link)
		if (child->pid == pid)
			return child;
	return NULL;
}

void children_reap(void)
{
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		struct child *child = find_child(pid);
		if (!child)
			continue;
		LIST_REMOVE(child, link);
		child->on_exit(child->owner, WIFSIGNALED(status)
						     ? STATUS_SIGNAL_BASE + WTERMSIG(status)
						     : WEXITSTATUS(status));
	}
}

bool children_remain(void)
{
	siginfo_t info;
	return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}
