#include "seed.h"

#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/util.h"

static bool is_empty(const char *path)
{
	auto_dir DIR *listing = opendir(path);
	int entries = 0;

	while (listing && entries <= 2 && readdir(listing))
		entries++;
	return entries == 2;
}

static int copy_file(const char *from, const char *to)
{
	auto_fd int source = open(from, O_RDONLY | O_CLOEXEC);
	auto_fd int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	ssize_t copied = target;

	while (copied >= 0 && (copied = sendfile(target, source, NULL, GIB)) > 0)
		continue;
	return (int)copied;
}

static int copy_link(const char *from, const char *to)
{
	char text[PATH_MAX] = "";
	return readlink(from, text, sizeof(text) - 1) < 0 ? -1 : symlink(text, to);
}

/* Devices, FIFOs and sockets are left out. A directory gets its attributes last. */
static int copy_entry(const FTSENT *entry, const char *to)
{
	const struct stat *status = entry->fts_statp;
	struct timespec times[] = { status->st_atim, status->st_mtim };
	int kind = entry->fts_info;

	if (kind == FTS_D || kind == FTS_DEFAULT)
		return kind == FTS_D && entry->fts_level > 0 ? mkdir(to, 0700) : 0;
	errno = entry->fts_errno;
	if (errno || (kind == FTS_F && copy_file(entry->fts_path, to) < 0) ||
	    (kind == FTS_SL && copy_link(entry->fts_path, to) < 0) ||
	    lchown(to, status->st_uid, status->st_gid) < 0 ||
	    (kind != FTS_SL && chmod(to, status->st_mode) < 0))
		return -1;
	return utimensat(AT_FDCWD, to, times, AT_SYMLINK_NOFOLLOW);
}

int seed_if_empty(int original, const char *target)
{
	if (!is_empty(target))
		return 0;

	struct fd_path top = fd_path(original, ".");
	FTS *walk = fts_open((char *[]){ top.text, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	int result = walk ? 0 : -1;
	for (const FTSENT *entry; result == 0 && (entry = fts_read(walk));) {
		char to[2 * PATH_MAX];
		(void)snprintf(to, sizeof(to), "%s%s", target, entry->fts_path + strlen(top.text));
		result = copy_entry(entry, to);
	}

	int failure = errno;
	if (walk)
		fts_close(walk);
	errno = failure;
	return result;
}
