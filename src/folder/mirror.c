#include "folder/mirror.h"

#include <fcntl.h>
#include <search.h>

#include "base/util.h"
#include "folder/owner.h"
#include "store/file_copy.h"
#include "store/tree.h"

#define MAX_DEPTH 200
#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW)

/* Which file, as of when, an inode of the target is a copy of. */
struct copied {
	ino_t target, source;
	struct timespec ctime;
};

struct level {
	struct mirror *mirror;
	int source, target;
	unsigned depth;
};

static int compare(const void *left, const void *right)
{
	ino_t a = ((const struct copied *)left)->target, b = ((const struct copied *)right)->target;
	return (a > b) - (a < b);
}

static bool is_current(const struct level *level, const char *name, const struct stat *source)
{
	struct stat target;
	if (fstatat(level->target, name, &target, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	struct copied **found =
		tfind(&(struct copied){ target.st_ino }, &level->mirror->copied, compare);
	return found && (*found)->source == source->st_ino &&
	       memcmp(&(*found)->ctime, &source->st_ctim, sizeof(source->st_ctim)) == 0;
}

/* A file that changed within the tick at which it was looked at may change again, unseen. */
static void remember(struct mirror *mirror, ino_t target, const struct stat *source,
		     uint64_t looked_at)
{
	struct timespec ctime = source->st_ctim;
	uint64_t tick = ctime.tv_nsec ? 0 : 2 * NS_PER_S;
	bool is_settled =
		(uint64_t)ctime.tv_sec * NS_PER_S + (uint64_t)ctime.tv_nsec + tick < looked_at;
	struct copied *copied = malloc(sizeof(*copied)), **kept;
	if (!copied)
		abort();

	*copied = (struct copied){ target, is_settled ? source->st_ino : 0, ctime };
	if (!(kept = tsearch(copied, &mirror->copied, compare)))
		abort();
	if (*kept != copied) {
		**kept = *copied;
		free(copied);
	}
}

static int copy_attributes(struct place from, const struct stat *source, struct place to,
			   struct stat *target, struct error *err)
{
	mode_t mode = source->st_mode & (S_ISDIR(source->st_mode) ? ALLPERMS : ACCESSPERMS);
	struct timespec times[] = { source->st_atim, source->st_mtim };

	if (place_stat(to, 0, target) < 0 || owner_set(to, target, owner_get(from, source)) < 0 ||
	    (!S_ISLNK(source->st_mode) && fchmodat(to.fd, to.name, mode, 0) < 0) ||
	    utimensat(to.fd, to.name, times, AT_SYMLINK_NOFOLLOW) < 0)
		return error_errno(err, "setting its attributes");
	return 0;
}

static int copy_content(const struct level *level, const char *name, mode_t type, struct error *err)
{
	char link[PATH_MAX] = "";
	struct stat status;

	if (type == S_IFLNK)
		return readlinkat(level->source, name, link, sizeof(link) - 1) < 0 ||
				       symlinkat(link, level->target, name) < 0
			       ? error_errno(err, "copying the link")
			       : 0;
	if (type != S_IFREG)
		return mknodat(level->target, name, type, 0) < 0 ? error_errno(err, "making it")
								 : 0;

	auto_fd int source = openat(level->source, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
	if (source < 0 || fstat(source, &status) < 0)
		return error_errno(err, "opening it");
	if (!S_ISREG(status.st_mode))
		return error_set(err, ENOENT, "it has been replaced");
	auto_fd int copy = file_duplicate(source, level->target, name, err);
	return MIN(copy, 0);
}

static int copy_level(struct level *level, struct error *err);

static int copy_directory(const struct level *level, const char *name, struct error *err)
{
	if (level->depth == MAX_DEPTH)
		return error_set(err, ELOOP, "directories are nested over %d deep", MAX_DEPTH);
	if (mkdirat(level->target, name, 0700) < 0 && errno != EEXIST)
		return error_errno(err, "making it");

	auto_fd int source = openat(level->source, name, DIR_FLAGS);
	auto_fd int target = source < 0 ? -1 : openat(level->target, name, DIR_FLAGS);
	if (target < 0)
		return error_errno(err, "opening it");
	return copy_level(&(struct level){ level->mirror, source, target, level->depth + 1 }, err);
}

static int copy_file(const struct level *level, const char *name, struct error *err)
{
	struct mirror *mirror = level->mirror;
	struct place from = { level->source, name }, to = { level->target, name };
	uint64_t now = clock_ns(CLOCK_REALTIME_COARSE);
	struct stat source, target;

	if (place_stat(from, 0, &source) < 0)
		return error_errno(err, "examining it");
	if (S_ISBLK(source.st_mode) || S_ISCHR(source.st_mode) ||
	    (source.st_dev == mirror->store_device && source.st_ino == mirror->store_inode))
		return 0;
	if (S_ISDIR(source.st_mode))
		return copy_directory(level, name, err);
	if (is_current(level, name, &source))
		return 0;

	(void)unlinkat(level->target, name, 0);
	if (copy_content(level, name, source.st_mode & S_IFMT, err) < 0 ||
	    copy_attributes(from, &source, to, &target, err) < 0) {
		(void)unlinkat(level->target, name, 0);
		return error_result(err);
	}
	remember(mirror, target.st_ino, &source, now);
	return 0;
}

/* A file that goes, shrinks or changes its type meanwhile is left to the next call. */
static int copy_entry(void *context, const char *name, struct error *err)
{
	if (copy_file(context, name, err) == 0 || err->code == ENOENT || err->code == ENODATA ||
	    err->code == ENOTDIR)
		return 0;
	return error_wrap(err, "%s", name);
}

static int prune_entry(void *context, const char *name, struct error *err)
{
	const struct level *level = context;
	struct stat source, target;

	if (fstatat(level->source, name, &source, AT_SYMLINK_NOFOLLOW) == 0 &&
	    fstatat(level->target, name, &target, AT_SYMLINK_NOFOLLOW) == 0 &&
	    !((source.st_mode ^ target.st_mode) & S_IFMT))
		return 0;
	return tree_remove(level->target, name, err);
}

static int copy_level(struct level *level, struct error *err)
{
	struct place from = { level->source, "." }, to = { level->target, "." };
	struct stat source, target;

	if (tree_for_each(level->target, prune_entry, level, err) < 0 ||
	    tree_for_each(level->source, copy_entry, level, err) < 0)
		return error_result(err);
	if (place_stat(from, 0, &source) < 0)
		return error_errno(err, "examining it");
	return copy_attributes(from, &source, to, &target, err);
}

int mirror_update(struct mirror *mirror, struct error *err)
{
	struct level top = { mirror, mirror->source, mirror->target };
	return mirror->entry ? copy_entry(&top, mirror->entry, err) : copy_level(&top, err);
}
