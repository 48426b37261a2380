#include "base/tool.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/util.h"

#define EXIT_CANNOT_RUN 127

static void arrange_fds(const struct tool *tool, int errors)
{
	/* Out of the way first, since a source may have the number of a target. */
	int moved[TOOL_MAX_FDS], end = 3 + (int)tool->fd_count;
	for (size_t i = 0; i < tool->fd_count; i++)
		moved[i] = fcntl(tool->fds[i], F_DUPFD_CLOEXEC, end);
	dup2(tool->output ? *tool->output : errors, STDOUT_FILENO);
	dup2(errors, STDERR_FILENO);
	for (size_t i = 0; i < tool->fd_count; i++)
		dup2(moved[i], 3 + (int)i);
	/* libnftables does not open its socket close-on-exec. */
	close_range((unsigned)end, ~0U, 0);
}

static _Noreturn void become_tool(const struct peer *peer, const struct tool *tool, int errors)
{
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	arrange_fds(tool, errors);

	if (tool->max_file_size)
		setrlimit(RLIMIT_FSIZE,
			  &(struct rlimit){ tool->max_file_size, tool->max_file_size });
	if (peer_is_other(peer) && (setgroups(peer->group_count, peer->groups) < 0 ||
				    setgid(peer->gid) < 0 || setuid(peer->uid) < 0))
		_exit(EXIT_CANNOT_RUN);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	execvpe(tool->argv[0], (char *const *)tool->argv,
		tool->env ? (char *const *)tool->env : (char *[]){ NULL });
	_exit(EXIT_CANNOT_RUN);
}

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

static bool outlives_client(pid_t pid, int client)
{
	auto_fd int pidfd = pidfd_open(pid, 0);
	struct pollfd fds[] = { { .fd = pidfd, .events = POLLIN }, { .fd = client } };
	return pidfd >= 0 && TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0 &&
	       !fds[0].revents;
}

int tool_run(const struct peer *peer, const struct tool *tool, struct error *err)
{
	const char *name = tool->argv[0];
	auto_fd int errors = memfd_create("errors", MFD_CLOEXEC);
	pid_t pid = errors < 0 ? -1 : fork();
	if (pid < 0)
		return error_errno(err, "starting %s", name);
	if (pid == 0)
		become_tool(peer, tool, errors);

	bool abandoned = tool->client && outlives_client(pid, *tool->client);
	if (abandoned)
		kill(pid, SIGKILL);

	int status;
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return error_errno(err, "waiting for %s", name);
	if (abandoned)
		return error_set(err, ECONNRESET, "the client has gone");
	if (WIFSIGNALED(status))
		return error_set(err, EIO, "%s was killed by signal %d", name, WTERMSIG(status));
	if (WEXITSTATUS(status) == EXIT_CANNOT_RUN)
		return error_set(err, ENOTSUP, "cannot run %s; is it installed?", name);
	return WEXITSTATUS(status) > tool->worst_status ? fail_with_last_line(errors, err) : 0;
}
