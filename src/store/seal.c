#include "store/seal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/util.h"

#define SEAL_TIME 946684800 /* 2000-01-01 */
#define WRITER_PATIENCE_NS NS_PER_S

int seal_file(int fd, const char *name, struct error *err)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = SEAL_TIME } };

	if (futimens(fd, times) < 0 || fchmod(fd, 0400) < 0)
		return error_errno(err, "sealing its %s file", name);
	return 0;
}

int seal_open(int dir, const char *name, uint64_t size, struct error *err)
{
	struct stat status;
	auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 && errno != ENOENT && errno != ELOOP)
		return error_errno(err, "opening its %s file", name);
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return error_set(err, EBADMSG, "its %s file is missing", name);
	if (size != SEAL_ANY_SIZE && (uint64_t)status.st_size != size)
		return error_set(err, EBADMSG, "its %s file has %jd bytes instead of %ju", name,
				 (intmax_t)status.st_size, (uintmax_t)size);
	if (status.st_mtime != SEAL_TIME)
		return error_set(err, EBADMSG,
				 "its %s file has been altered; if it was only copied without its "
				 "times, run `touch -d @%d` on the files of its directory",
				 name, SEAL_TIME);
	return take_fd(&fd);
}

/*
 * A read lease is refused while the file has a writer. For a moment that can be a program which
 * another thread is starting, and nothing announces that its exec has closed the descriptor.
 */
int seal_prove(int fd, const char *name, struct error *err)
{
	uint64_t deadline = now_ns() + WRITER_PATIENCE_NS;

	while (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) {
		if (errno != EAGAIN)
			return error_errno(err, "taking a lease on its %s file", name);
		if (now_ns() > deadline)
			return error_set(err, EBUSY,
					 "its %s file cannot be shared while a process has it open "
					 "for writing; `fuser` finds that process",
					 name);
		poll(NULL, 0, 1);
	}
	(void)fcntl(fd, F_SETLEASE, F_UNLCK);
	return 0;
}
