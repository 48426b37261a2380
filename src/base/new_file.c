#include "base/new_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/random.h>

#include "base/util.h"

static const char *choose_temporary(struct new_file *file)
{
	/* GRND_INSECURE never waits, not even in a guest that has only just booted. */
	uint64_t random = now_ns();
	(void)!getrandom(&random, sizeof(random), GRND_INSECURE);
	(void)snprintf(file->temporary, sizeof(file->temporary), ".vmfork-%016" PRIx64, random);
	return file->temporary;
}

/* `result` is that of the call that was to create the temporary name. */
static int keep_temporary_if_made(struct new_file *file, int result)
{
	if (result < 0)
		file->temporary[0] = '\0';
	return result;
}

int new_file_open(struct new_file *file, int dir)
{
	*file = (struct new_file){ dir };

	/* An unprivileged process can name the file only through /proc. */
	auto_fd int fd = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (fd >= 0 && access(fd_path(fd, NULL).text, F_OK) == 0)
		return take_fd(&fd);
	return keep_temporary_if_made(file, openat(dir, choose_temporary(file),
						   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

int new_file_symlink(struct new_file *file, int dir, const char *target)
{
	file->dir = dir;
	return keep_temporary_if_made(file, symlinkat(target, dir, choose_temporary(file)));
}

static int link_as(const struct new_file *file, int fd, const char *name)
{
	return linkat(AT_FDCWD, fd_path(fd, NULL).text, file->dir, name, AT_SYMLINK_FOLLOW);
}

int new_file_commit(struct new_file *file, int fd, const char *name)
{
	if (!file->temporary[0]) {
		if (link_as(file, fd, name) == 0)
			return 0;
		/* A link cannot replace a file, but a rename can. */
		if (errno != EEXIST ||
		    keep_temporary_if_made(file, link_as(file, fd, choose_temporary(file))) < 0)
			return -1;
	}
	if (renameat(file->dir, file->temporary, file->dir, name) < 0)
		return -1;
	file->temporary[0] = '\0';
	return 0;
}

void new_file_discard(struct new_file *file)
{
	int saved = errno;
	if (file->temporary[0])
		(void)unlinkat(file->dir, file->temporary, 0);
	file->temporary[0] = '\0';
	errno = saved;
}
