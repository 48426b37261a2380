#include "reader.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "base/util.h"

#define DEV_TTY makedev(5, 0)
/* Of the descriptors in one poll(), select() or epoll set, this many are looked at. */
#define MAX_WATCHED FD_SETSIZE

struct sleeper {
	pid_t thread;
	uint64_t args[2]; /* Of its system call. */
	struct stat input;
};

static bool is_input(const struct sleeper *sleeper, int fd)
{
	char path[64];
	struct stat file;
	(void)snprintf(path, sizeof(path), "/proc/%d/fd/%d", sleeper->thread, fd);
	if (stat(path, &file) < 0)
		return false;
	if (S_ISCHR(file.st_mode) && file.st_rdev == DEV_TTY)
		return S_ISCHR(sleeper->input.st_mode);
	return file.st_dev == sleeper->input.st_dev && file.st_ino == sleeper->input.st_ino;
}

static bool peek(const struct sleeper *sleeper, uint64_t address, void *bytes, size_t size)
{
	struct iovec ours = { bytes, size };
	struct iovec theirs = { .iov_len = size };
	memcpy((void *)&theirs.iov_base, &address, sizeof(address));
	return process_vm_readv(sleeper->thread, &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}

static bool reads_first(const struct sleeper *sleeper)
{
	return is_input(sleeper, (int)sleeper->args[0]);
}

static bool reads_second(const struct sleeper *sleeper)
{
	return is_input(sleeper, (int)sleeper->args[1]);
}

static bool polls(const struct sleeper *sleeper)
{
	struct pollfd fds[MAX_WATCHED];
	size_t count = MIN(sleeper->args[1], ARRAY_SIZE(fds));
	if (!peek(sleeper, sleeper->args[0], fds, count * sizeof(*fds)))
		return false;

	for (size_t i = 0; i < count; i++)
		if (fds[i].events & POLLIN && is_input(sleeper, fds[i].fd))
			return true;
	return false;
}

static bool selects(const struct sleeper *sleeper)
{
	fd_set readable = { 0 };
	uint32_t count = MIN((uint32_t)sleeper->args[0], MAX_WATCHED);
	if (!peek(sleeper, sleeper->args[1], &readable, DIV_ROUND_UP(count, 8)))
		return false;

	for (int fd = 0; fd < (int)count; fd++)
		if (FD_ISSET(fd, &readable) && is_input(sleeper, fd))
			return true;
	return false;
}

/* Each member of the set is a line of the form "tfd: 0 events: 19 data: ...". */
static bool epolls(const struct sleeper *sleeper)
{
	char line[256];
	(void)snprintf(line, sizeof(line), "/proc/%d/fdinfo/%d", sleeper->thread,
		       (int)sleeper->args[0]);
	auto_file FILE *set = fopen(line, "re");

	for (int i = 0; set && i < MAX_WATCHED && fgets(line, sizeof(line), set); i++) {
		const char *fd = strstr(line, "tfd:");
		const char *events = strstr(line, "events:");
		if (fd && events && strtoul(events + strlen("events:"), NULL, 16) & EPOLLIN &&
		    is_input(sleeper, (int)strtol(fd + strlen("tfd:"), NULL, 10)))
			return true;
	}
	return false;
}

static const struct {
	long number;
	bool (*awaits_input)(const struct sleeper *sleeper);
} system_calls[] = {
	{ SYS_read, reads_first },   { SYS_readv, reads_first },
	{ SYS_splice, reads_first }, { SYS_sendfile, reads_second },
	{ SYS_ppoll, polls },	     { SYS_pselect6, selects },
	{ SYS_epoll_pwait, epolls }, { SYS_epoll_pwait2, epolls },
#ifdef SYS_poll /* Newer architectures have none of these. */
	{ SYS_poll, polls },	     { SYS_select, selects },
	{ SYS_epoll_wait, epolls },
#endif
};

/* The file holds the call's number and then its arguments, or "running". */
static bool awaits_input(struct sleeper *sleeper)
{
	char line[256];
	(void)snprintf(line, sizeof(line), "/proc/%d/syscall", sleeper->thread);
	auto_file FILE *file = fopen(line, "re");
	if (!file || !fgets(line, sizeof(line), file))
		return false;

	char *rest;
	long number = strtol(line, &rest, 10);
	if (rest == line)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(sleeper->args); i++)
		sleeper->args[i] = strtoull(rest, &rest, 16);

	for (size_t i = 0; i < ARRAY_SIZE(system_calls); i++)
		if (system_calls[i].number == number)
			return system_calls[i].awaits_input(sleeper);
	return false;
}

/* A terminal's FIONREAD would miss what the kernel has yet to pass to the line discipline. */
static bool is_empty(int input, const struct stat *file)
{
	int unread;
	if (S_ISCHR(file->st_mode))
		return poll(&(struct pollfd){ input, POLLIN }, 1, 0) == 0;
	return ioctl(input, FIONREAD, &unread) == 0 && unread == 0;
}

bool reader_is_waiting(int cgroup, int input)
{
	/* Empty first: a thread that sleeps after that has dealt with what it read. */
	struct sleeper sleeper;
	if (fstat(input, &sleeper.input) < 0 || !is_empty(input, &sleeper.input))
		return false;

	auto_file FILE *threads = fopen(fd_path(cgroup, "cgroup.threads").text, "re");
	for (char line[32]; threads && fgets(line, sizeof(line), threads);) {
		sleeper.thread = (pid_t)strtol(line, NULL, 10);
		if (awaits_input(&sleeper))
			return true;
	}
	return false;
}
