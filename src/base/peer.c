#include "base/peer.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <signal.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/util.h"

#define EXIT_CANNOT_RUN 127

int peer_identify(struct peer *peer, int socket, struct error *err)
{
	struct ucred credentials;
	socklen_t size = sizeof(credentials);
	socklen_t groups_size = sizeof(peer->groups);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0 ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer->groups, &groups_size) < 0)
		return error_errno(err, "identifying a client");
	peer->uid = credentials.uid;
	peer->gid = credentials.gid;
	peer->group_count = groups_size / sizeof(gid_t);
	return 0;
}

bool peer_is_other(const struct peer *peer)
{
	return peer->uid != 0 && peer->uid != geteuid();
}

/* No magic links: /proc/self/fd would be ours. No blocking: it may be a FIFO. */
static int open_plainly(void *path)
{
	struct open_how how = {
		.flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY,
		.resolve = RESOLVE_NO_MAGICLINKS,
	};
	return (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
}

/* The raw system calls change this thread alone; libc's setgroups() would change them all. */
int peer_do(const struct peer *peer, int (*act)(void *context), void *context)
{
	if (!peer_is_other(peer))
		return act(context);

	gid_t own_groups[PEER_MAX_GROUPS];
	int own_count = getgroups(PEER_MAX_GROUPS, own_groups);
	if (own_count < 0 || syscall(SYS_setgroups, peer->group_count, peer->groups) < 0)
		return -1;
	setfsgid(peer->gid);
	setfsuid(peer->uid);

	int result = act(context);
	int failure = errno;

	setfsuid(geteuid());
	setfsgid(getegid());
	syscall(SYS_setgroups, own_count, own_groups);
	errno = failure;
	return result;
}

int peer_open(const struct peer *peer, const char *path, const char *what, struct error *err)
{
	struct stat status;
	auto_fd int fd = peer_do(peer, open_plainly, (void *)path);
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_errno(err, "cannot open the %s %s", what, path);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return error_set(err, EINVAL, "the %s %s is not a regular file", what, path);
	return take_fd(&fd);
}

static _Noreturn void become_tool(const struct peer *peer, const char *const argv[], const int *fds,
				  size_t fd_count, int output)
{
	/* Out of the way first, since a source may have the number of a target. */
	int moved[IO_MAX_FDS];
	for (size_t i = 0; i < fd_count; i++)
		moved[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 3 + IO_MAX_FDS);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	for (size_t i = 0; i < fd_count; i++)
		dup2(moved[i], 3 + (int)i);
	/* libnftables does not open its socket close-on-exec. */
	close_range(3 + (unsigned)fd_count, ~0U, 0);

	if (peer_is_other(peer) && (setgroups(peer->group_count, peer->groups) < 0 ||
				    setgid(peer->gid) < 0 || setuid(peer->uid) < 0))
		_exit(EXIT_CANNOT_RUN);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	execve(argv[0], (char *const *)argv, (char *[]){ NULL });
	_exit(EXIT_CANNOT_RUN);
}

static int fail_with_last_line(int output, struct error *err)
{
	char text[512] = "";
	off_t size = lseek(output, 0, SEEK_END);
	ssize_t length =
		pread(output, text, sizeof(text) - 1, MAX(size - (off_t)sizeof(text) + 1, 0));

	while (length > 0 && text[length - 1] == '\n')
		text[--length] = '\0';
	const char *line = strrchr(text, '\n');
	return error_set(err, EINVAL, "%s", line ? line + 1 : text);
}

int peer_run(const struct peer *peer, const char *const argv[], const int *fds, size_t fd_count,
	     int worst_status, struct error *err)
{
	auto_fd int output = memfd_create("output", MFD_CLOEXEC);
	pid_t pid = output < 0 ? -1 : fork();
	if (pid < 0)
		return error_errno(err, "starting %s", argv[0]);
	if (pid == 0)
		become_tool(peer, argv, fds, fd_count, output);

	int status;
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return error_errno(err, "waiting for %s", argv[0]);
	if (WIFSIGNALED(status))
		return error_set(err, EIO, "%s was killed by signal %d", argv[0], WTERMSIG(status));
	if (WEXITSTATUS(status) == EXIT_CANNOT_RUN)
		return error_set(err, ENOTSUP, "cannot run %s; is it installed?", argv[0]);
	return WEXITSTATUS(status) > worst_status ? fail_with_last_line(output, err) : 0;
}
