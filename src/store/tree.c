#include "store/tree.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/name.h"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* What is deeper is moved to the top, and removed in another round. */
#define MAX_DEPTH 32

int tree_for_each(int dir, int (*visit)(void *context, const char *name, struct error *err),
		  void *context, struct error *err)
{
	auto_fd int fd = openat(dir, ".", DIR_FLAGS);
	auto_dir DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	if (!listing)
		return error_errno(err, "listing a directory");
	take_fd(&fd);

	for (const struct dirent *entry; (entry = readdir(listing));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		    visit(context, entry->d_name, err) < 0)
			return error_result(err);
	return 0;
}

struct level {
	int dir, top;
	unsigned depth;
};

static int remove_entry(void *context, const char *name, struct error *err)
{
	const struct level *level = context;
	char other[17];

	if (unlinkat(level->dir, name, 0) == 0 || (level->depth && errno == ENOENT))
		return 0;
	if (errno != EISDIR)
		return error_errno(err, "removing %s", name);
	/* A guest may have made it read-only. The calls that follow report a failure. */
	if (faccessat(level->dir, name, R_OK | W_OK | X_OK, AT_EACCESS) < 0 &&
	    fchmodat(level->dir, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) < 0)
		errno = 0;
	if (level->depth == MAX_DEPTH) {
		random_hex(other, sizeof(other));
		return renameat(level->dir, name, level->top, other) < 0
			       ? error_errno(err, "removing %s", name)
			       : 0;
	}

	auto_fd int dir = openat(level->dir, name, DIR_FLAGS);
	struct level below = { dir, level->depth ? level->top : dir, level->depth + 1 };
	do {
		if (dir < 0)
			break;
		if (tree_for_each(dir, remove_entry, &below, err) < 0)
			return error_result(err);
		if (unlinkat(level->dir, name, AT_REMOVEDIR) == 0)
			return 0;
	} while (errno == ENOTEMPTY);
	return error_errno(err, "removing %s", name);
}

int tree_remove(int parent, const char *name, struct error *err)
{
	return remove_entry(&(struct level){ parent }, name, err);
}
