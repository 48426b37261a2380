#include "command.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/util.h"
#include "cgroup.h"
#include "launch.h"
#include "support.h"

void command_kill(struct command *command)
{
	cgroup_kill(command->cgroup);
	/* It may have moved itself to another group. */
	kill(command->child.pid, SIGKILL);
}

static void on_timeout(void *owner)
{
	struct command *command = owner;

	/* One that has ended, but is not yet reaped, made it in time. */
	siginfo_t ended = { 0 };
	if (waitid(P_PID, (id_t)command->child.pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	    ended.si_pid != 0)
		return;
	command->timed_out = true;
	command_kill(command);
}

/* The pipe carries the reason for a failure, or is closed unwritten by execve(). */
static void on_report(void *owner)
{
	struct command *command = owner;

	ssize_t size = read(command->report.fd, command->failure, sizeof(command->failure) - 1);
	watch_close(&command->report);
	if (size <= 0 && command->on_start)
		command->on_start(command->owner);
}

static void on_child_exit(void *owner, unsigned int status)
{
	struct command *command = owner;

	if (command->report.fd >= 0)
		on_report(command);
	timer_stop(&command->timeout);
	cgroup_release(command->cgroup);
	command->status = command->timed_out ? STATUS_SIGNAL_BASE + SIGKILL : status;
	command->on_end(command->owner);
}

int command_start(struct command *command, const struct frame *request, const int stdio[3],
		  struct error *err)
{
	uint64_t timeout_ms = 0;
	if (request_number(request, "timeout_ms", &timeout_ms, err) < 0)
		return error_result(err);
	if (!frame_next(request, "arg", NULL))
		return error_set(err, EINVAL, "the command is empty: name a program to run");

	int ends[2];
	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
		return error_errno(err, "cannot create a pipe in the guest");
	auto_fd int reader = ends[0];
	auto_fd int writer = ends[1];

	command->cgroup = cgroup_new(err);
	if (!command->cgroup)
		return error_result(err);

	command->child = (struct child){ on_child_exit, command };
	pid_t pid = child_fork(&command->child, cgroup_fd(command->cgroup));
	if (pid == 0)
		launch(request, stdio, writer);
	if (pid < 0) {
		error_format_errno(err, "cannot create a process in the guest");
		cgroup_release(command->cgroup);
		return error_result(err);
	}

	command->report = (struct watch){ take_fd(&reader), on_report, command };
	watch_set(&command->report, EPOLLIN);
	command->timeout = (struct timer){ on_timeout, command };
	if (timeout_ms > 0)
		timer_start(&command->timeout, timeout_ms);
	return 0;
}
