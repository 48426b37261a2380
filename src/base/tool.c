#include "base/tool.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/cancel.h"
#include "base/util.h"

static int fail_with_last_line(int errors, struct error *err)
{
	char text[2048] = "";
	off_t size = lseek(errors, 0, SEEK_END);
	ssize_t length =
		pread(errors, text, sizeof(text) - 1, MAX(size - (off_t)sizeof(text) + 1, 0));

	while (length > 0 && text[length - 1] == '\n')
		text[--length] = '\0';
	const char *line = strrchr(text, '\n');
	return error_set(err, EINVAL, "%s", line ? line + 1 : text);
}

static bool is_abandoned(pid_t pid, int client)
{
	auto_fd int pidfd = pidfd_open(pid, 0);
	struct pollfd fds[] = { { .fd = pidfd, .events = POLLIN },
				{ .fd = client },
				{ .fd = cancel_fd } };
	return pidfd >= 0 && TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0 &&
	       !fds[0].revents;
}

int tool_run(const struct peer *peer, const struct tool *tool, struct error *err)
{
	const char *name = tool->argv[0];
	auto_fd int errors = memfd_create("errors", MFD_CLOEXEC);
	struct spawn spawn = {
		.argv = tool->argv,
		.env = tool->env ? tool->env : (const char *[]){ NULL },
		.output = tool->output ? *tool->output : errors,
		.errors = errors,
		.fds = tool->fds,
		.fd_count = tool->fd_count,
		.user = peer,
		.max_file_size = tool->max_file_size,
		.orphan_signal = SIGKILL,
	};
	pid_t pid = errors < 0 ? -1 : spawn_start(&spawn);
	/* EACCES is also what a directory of PATH gives that the user may not search. */
	if (pid < 0 && (errno == ENOENT || errno == EACCES))
		return error_set(err, ENOTSUP, "cannot run %s; is it installed?", name);
	if (pid < 0)
		return error_errno(err, "starting %s", name);

	bool abandoned = is_abandoned(pid, tool->client ? *tool->client : -1);
	if (abandoned)
		kill(pid, SIGKILL);

	int status;
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return error_errno(err, "waiting for %s", name);
	if (abandoned)
		return cancel_check(err) ?: error_set(err, ECONNRESET, "the client has gone");
	if (WIFSIGNALED(status))
		return error_set(err, EIO, "%s was killed by signal %d", name, WTERMSIG(status));
	return WEXITSTATUS(status) > tool->worst_status ? fail_with_last_line(errors, err) : 0;
}
