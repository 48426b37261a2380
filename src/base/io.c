#include "base/io.h"

#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"

/* Accounts for one read or write. Returns false if the transfer has failed. */
static bool advance(ssize_t result, size_t *done)
{
	if (result > 0)
		*done += (size_t)result;
	else if (result == 0)
		errno = ENODATA;
	return result > 0 || errno == EINTR;
}

int read_full(int fd, void *buffer, size_t size)
{
	for (size_t done = 0; done < size;)
		if (!advance(read(fd, (char *)buffer + done, size - done), &done))
			return -1;
	return 0;
}

int pread_full(int fd, void *buffer, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;)
		if (!advance(pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done)),
			     &done))
			return -1;
	return 0;
}

int write_full(int fd, const void *buffer, size_t size)
{
	for (size_t done = 0; done < size;)
		if (!advance(write(fd, (const char *)buffer + done, size - done), &done))
			return -1;
	return 0;
}

int pwrite_full(int fd, const void *buffer, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;)
		if (!advance(pwrite(fd, (const char *)buffer + done, size - done,
				    (off_t)(offset + done)),
			     &done))
			return -1;
	return 0;
}

union fd_control {
	struct cmsghdr align;
	char bytes[CMSG_SPACE(IO_MAX_FDS * sizeof(int))];
};

int send_with_fds(int socket, const void *buffer, size_t size, const int *fds, size_t fd_count)
{
	if (fd_count > IO_MAX_FDS) {
		errno = EINVAL;
		return -1;
	}

	for (size_t done = 0; done < size;) {
		union fd_control control = { .bytes = { 0 } };
		struct iovec iov = { (char *)buffer + done, size - done };
		struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };

		if (done == 0 && fd_count > 0) {
			message.msg_control = &control;
			message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
			struct cmsghdr *header = CMSG_FIRSTHDR(&message);
			header->cmsg_level = SOL_SOCKET;
			header->cmsg_type = SCM_RIGHTS;
			header->cmsg_len = CMSG_LEN(fd_count * sizeof(int));
			memcpy(CMSG_DATA(header), fds, fd_count * sizeof(int));
		}
		if (!advance(sendmsg(socket, &message, MSG_NOSIGNAL), &done))
			return -1;
	}
	return 0;
}

ssize_t recv_with_fds(int socket, void *buffer, size_t size, int *fds, size_t *fd_count)
{
	union fd_control control;
	struct iovec iov = { buffer, size };
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	size_t room = *fd_count;
	*fd_count = 0;

	ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
	if (received < 0)
		return -1;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header)) {
		if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
			int fd;
			memcpy(&fd, CMSG_DATA(header) + i * sizeof(int), sizeof(int));
			if (*fd_count < room)
				fds[(*fd_count)++] = fd;
			else
				close(fd);
		}
	}
	return received;
}

bool pread_text(int fd, char *text, size_t size)
{
	ssize_t length = TEMP_FAILURE_RETRY(pread(fd, text, size - 1, 0));
	text[MAX(length, 0)] = '\0';
	return length > 0;
}

void limit_stalls(int socket, uint64_t ms)
{
	struct timeval limit = { (time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000) };
	setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
}

int wait_for(int fd, short events, uint64_t deadline)
{
	for (;;) {
		uint64_t now = now_ns();
		uint64_t left = deadline > now ? deadline - now : 0;
		struct timespec timeout = { (time_t)(left / NS_PER_S), (long)(left % NS_PER_S) };
		struct pollfd poll_fd = { .fd = fd, .events = events };

		int ready = ppoll(&poll_fd, 1, deadline == NO_DEADLINE ? NULL : &timeout, NULL);
		if (ready > 0)
			return 0;
		if (ready == 0)
			errno = ETIMEDOUT;
		if (errno != EINTR)
			return -1;
	}
}

/* sun_path holds 107 bytes, so the directory is named by its descriptor. */
static struct sockaddr_un unix_address(int dir, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct fd_path path = fd_path(dir, name);
	memcpy(address.sun_path, path.text, strlen(path.text));
	return address;
}

int unix_connect(int dir, const char *name, int type)
{
	struct sockaddr_un address = unix_address(dir, name);
	auto_fd int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
	if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (void *)&address, sizeof(address))) < 0)
		return -1;
	return take_fd(&fd);
}

int unix_listen(int dir, const char *name, int type)
{
	struct sockaddr_un address = unix_address(dir, name);
	auto_fd int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
	if (fd < 0 || (unlinkat(dir, name, 0) < 0 && errno != ENOENT) ||
	    bind(fd, (void *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return take_fd(&fd);
}
