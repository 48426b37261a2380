/* The verbs that change files. */
#include <fcntl.h>
#include <ftw.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "helper.h"

#define WRITING (O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define OPEN_DIRECTORIES 32

static char *parent_of(const char *path)
{
	char *parent = strcpy(allocate(strlen(path) + 1), path); /* NOLINT(*insecureAPI.strcpy) */
	char *slash = strrchr(parent, '/');
	slash[slash == parent] = '\0';
	return parent;
}

static void make_parents(const char *path)
{
	auto_free char *parent = parent_of(path);
	if (access(parent, F_OK) < 0 && ensure_directories(parent) < 0)
		refuse_errno("cannot create %s", parent);
}

static void set_mode(int fd, const struct frame *entry, const char *path)
{
	if (frame_next(entry, "mode", NULL) && fchmod(fd, (mode_t)number_of(entry, "mode")) < 0)
		refuse_errno("cannot set the mode of %s", path);
}

/* A file that others may not read must not be open to them while it is written. */
static int open_target(const char *path, const struct frame *entry)
{
	int fd = open(path, WRITING | O_CREAT, frame_next(entry, "mode", NULL) ? 0600 : 0666);
	if (fd < 0)
		refuse_errno("cannot write %s", path);
	set_mode(fd, entry, path);
	return fd;
}

/* Its bytes wait in a file with no name, so that a transfer that breaks off changes nothing. */
static int write_when_whole(const char *path, const struct frame *entry)
{
	auto_free char *parent = parent_of(path);
	auto_fd int existing = open(path, WRITING);
	if (existing < 0 && errno != ENOENT)
		refuse_errno("cannot write %s", path);
	auto_fd int spool = open(parent, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
	if (existing < 0 && spool < 0 && errno != EOPNOTSUPP)
		refuse_errno("cannot write %s", path);

	bool is_beside = spool >= 0;
	if (!is_beside)
		spool = memfd_create("upload", MFD_CLOEXEC);
	take_data(spool, path);

	if (is_beside && existing < 0) {
		set_mode(spool, entry, path);
		if (linkat(AT_FDCWD, fd_path(spool, NULL).text, AT_FDCWD, path,
			   AT_SYMLINK_FOLLOW) == 0)
			return take_fd(&spool);
	}

	/* Room first, so that a full disk leaves the old content. */
	int fd = open_target(path, entry);
	off_t size = lseek(spool, 0, SEEK_CUR), done = 0;
	if (size > 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno == ENOSPC)
		refuse_errno("cannot write %s", path);
	while (done < size)
		if (sendfile(fd, spool, &done, (size_t)(size - done)) <= 0)
			refuse_errno("cannot write %s", path);
	if (ftruncate(fd, size) < 0 && errno != EINVAL)
		refuse_errno("cannot write %s", path);
	return fd;
}

/* A watcher sees a new file created, given its mode, and written. */
static int write_directly(const char *path, const struct frame *entry)
{
	bool is_new = access(path, F_OK) < 0;
	int fd = open_target(path, entry);

	if (is_new ? fchmod(fd, 0644) < 0 : ftruncate(fd, 0) < 0 && errno != EINVAL)
		refuse_errno("cannot write %s", path);
	take_data(fd, path);
	return fd;
}

static void put_file(const char *path, const struct frame *entry)
{
	auto_fd int fd =
		(request_flag(entry, "direct") ? write_directly : write_when_whole)(path, entry);
	uint64_t ms = number_of(entry, "mtime_ms");
	struct timespec time = { (time_t)(ms / 1000), (long)(ms % 1000 * NS_PER_MS) };

	entry_set_metadata(fd, entry);
	if (ms)
		futimens(fd, (struct timespec[]){ time, time });
}

/* Its owner can always fill it. */
static void put_directory(const char *path, const struct frame *entry)
{
	struct stat found;
	mode_t mode = frame_next(entry, "mode", NULL) ? (mode_t)number_of(entry, "mode") : 0777;

	if (mkdir(path, mode | S_IRWXU) == 0)
		return;
	if (errno == EEXIST && stat(path, &found) == 0 && !S_ISDIR(found.st_mode))
		errno = ENOTDIR;
	if (errno != EEXIST || request_flag(entry, "new"))
		refuse_errno("cannot create %s", path);
}

static void put_link(const char *path, const struct frame *entry, bool is_hard)
{
	auto_free char *existing = is_hard ? path_of(entry, "link") : NULL;

	if ((unlink(path) < 0 && errno != ENOENT) ||
	    (is_hard ? link(existing, path) : symlink(request_text(entry, "link"), path)) < 0)
		refuse_errno("cannot create %s", path);
}

void verb_put(const struct frame *request)
{
	(void)request;
	for (auto_frame struct frame entry = { 0 }; take(&entry);) {
		auto_free char *path = path_of(&entry, "path");
		const char *kind = request_text(&entry, "kind");

		make_parents(path);
		if (strcmp(kind, "file") == 0)
			put_file(path, &entry);
		else if (strcmp(kind, "directory") == 0)
			put_directory(path, &entry);
		else
			put_link(path, &entry, strcmp(kind, "hardlink") == 0);
		if (!request_flag(&entry, "quiet"))
			entry_give(path);
	}
}

void verb_move(const struct frame *request)
{
	const char *from = path_of(request, "path"), *to = path_of(request, "to");

	if (faccessat(AT_FDCWD, from, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		refuse_errno("cannot move %s", from);
	make_parents(to);
	if (rename(from, to) < 0)
		refuse_errno("cannot move %s to %s", from, to);
	entry_give(to);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	if (remove(path) < 0 && errno != ENOENT)
		refuse_errno("cannot remove %s", path);
	return 0;
}

void verb_remove(const struct frame *request)
{
	const char *path = path_of(request, "path");

	if (!path[1])
		refuse(EINVAL, "cannot remove /, which is all of the sandbox's files");
	if (nftw(path, remove_one, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 &&
	    errno != ENOENT)
		refuse_errno("cannot remove %s", path);
}
