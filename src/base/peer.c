#include "base/peer.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/util.h"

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
