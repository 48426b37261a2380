#include "store/store.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/architecture.h"
#include "base/file_replace.h"
#include "base/io.h"
#include "base/name.h"
#include "base/util.h"

#define FORMAT_FILE "format"
#define FORMAT_PREFIX "vmfork-store "
#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static const char *const subdirectories[] = { "vms", "snapshots", "images", "volumes", "tmp" };

static int sync_entry(void *context, const char *name, struct error *err)
{
	auto_fd int fd = openat(*(int *)context, name, O_RDONLY | O_CLOEXEC);
	/* That is how a socket refuses. */
	if (fd < 0 ? errno != ENXIO : fsync(fd) < 0)
		return error_errno(err, "syncing its %s", name);
	return 0;
}

int store_sync_files(int dir, struct error *err)
{
	return tree_for_each(dir, sync_entry, &dir, err);
}

static int make_directories(const char *path, struct error *err)
{
	auto_free char *partial = strdup(path);
	if (!partial)
		return error_errno(err, "creating it");

	for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		(void)mkdir(partial, 0755); /* The last mkdir() reports what matters. */
		*slash = '/';
	}
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return error_errno(err, "creating it");
	return 0;
}

/* tmp/ is emptied at every start, so it had better be ours. */
static int adopt(int root, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(subdirectories); i++)
		if (faccessat(root, subdirectories[i], F_OK, AT_SYMLINK_NOFOLLOW) == 0)
			return error_set(err, EINVAL,
					 "it is not a store, and already has a %s; choose an empty "
					 "directory",
					 subdirectories[i]);

	char text[32];
	(void)snprintf(text, sizeof(text), FORMAT_PREFIX "%d " ARCHITECTURE, STORE_VERSION);
	return file_replace(root, FORMAT_FILE, text, true, err);
}

static int check_format(int root, struct error *err)
{
	auto_fd int fd = openat(root, FORMAT_FILE, O_RDONLY | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT)
		return adopt(root, err);

	char text[64] = "";
	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		return error_errno(err, "reading its file " FORMAT_FILE);
	if (strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)) != 0)
		return error_set(err, EBADMSG, "its file " FORMAT_FILE " is not vmfork's");

	char *rest, architecture[32] = "";
	long version = strtol(text + strlen(FORMAT_PREFIX), &rest, 10);
	if (version != STORE_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %ld, and this vmfork reads format %d; upgrade vmfork",
			version, STORE_VERSION);
	(void)sscanf(rest, "%31s", architecture);
	return architecture_check(architecture, err);
}

/* Two empty files are enough to learn this, even on a full file system. */
static bool can_reflink(int dir)
{
	auto_fd int source = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	auto_fd int target = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	return ioctl(target, FICLONE, source) == 0;
}

static int open_directories(struct store *store, const char *path, struct error *err)
{
	struct stat status;
	if (make_directories(path, err) < 0)
		return error_result(err);
	store->path = realpath(path, NULL);
	store->root = open(path, DIR_FLAGS);
	if (!store->path || store->root < 0 || fstat(store->root, &status) < 0)
		return error_errno(err, "opening it");
	if (status.st_uid != geteuid())
		return error_set(err, EACCES,
				 "it belongs to user %u; start the daemon as that user, or choose "
				 "another store",
				 status.st_uid);
	return 0;
}

int store_open(struct store *store, const char *path, struct error *err)
{
	if (open_directories(store, path, err) < 0)
		return error_wrap(err, "store %s", path);

	/* Against another daemon that is starting at the same moment. */
	auto_fd int guard = openat(store->root, ".", DIR_FLAGS);
	if (guard < 0 || flock(guard, LOCK_EX) < 0)
		return error_errno(err, "store %s: locking it", path);
	if (check_format(store->root, err) < 0)
		return error_wrap(err, "store %s", path);

	int *const fds[] = { &store->vms, &store->snapshots, &store->images, &store->volumes,
			     &store->tmp };
	for (size_t i = 0; i < ARRAY_SIZE(subdirectories); i++) {
		if (mkdirat(store->root, subdirectories[i], 0700) == 0)
			(void)fsync(store->root);
		else if (errno != EEXIST)
			return error_errno(err, "store %s: creating %s", path, subdirectories[i]);
		*fds[i] = openat(store->root, subdirectories[i], DIR_FLAGS | O_NOFOLLOW);
		if (*fds[i] < 0)
			return error_errno(err, "store %s: opening %s", path, subdirectories[i]);
	}
	store->reflink = can_reflink(store->tmp);
	return 0;
}

void store_space(const struct store *store, uint64_t *total, uint64_t *available)
{
	struct statvfs status = { 0 };
	(void)fstatvfs(store->root, &status);
	*total = status.f_blocks * status.f_frsize;
	*available = status.f_bavail * status.f_frsize;
}

int store_remove(const struct store *store, int parent, const char *name, struct error *err)
{
	int tmp = store->tmp;
	if (parent == tmp)
		return tree_remove(tmp, name, err);

	char doomed[17];
	random_hex(doomed, sizeof(doomed));
	if (renameat(parent, name, tmp, doomed) == 0)
		return tree_remove(tmp, doomed, err);

	/* Even a rename can need space, and this is how space is made. */
	if (errno == ENOSPC || errno == EDQUOT)
		return tree_remove(parent, name, err);
	return error_errno(err, "removing %s", name);
}

int staging_create(struct staging *staging, const struct store *store, struct error *err)
{
	*staging = (struct staging){ .store = store, .dir = -1 };
	random_hex(staging->name, sizeof(staging->name));
	if (mkdirat(store->tmp, staging->name, 0700) == 0)
		staging->dir = openat(store->tmp, staging->name, DIR_FLAGS);
	if (staging->dir < 0)
		return error_errno(err, "making a directory in the store %s", store->path);
	return 0;
}

int store_check_room(const struct store *store, uint64_t size, struct error *err)
{
	uint64_t total, available;

	store_space(store, &total, &available);
	if (available < size + 32 * MIB)
		return error_set(err, ENOSPC, "the store has no room for it");
	return 0;
}

void staging_drop(struct staging *staging)
{
	struct error ignored; /* The next daemon tries again. */

	close_fd(&staging->dir);
	if (staging->name[0])
		store_remove(staging->store, staging->store->tmp, staging->name, &ignored);
	staging->name[0] = '\0';
}

int staging_commit(struct staging *staging, int parent, const char *name, struct error *err)
{
	if (renameat2(staging->store->tmp, staging->name, parent, name, RENAME_NOREPLACE) < 0)
		return error_errno(err, "adding %s to the store", name);
	staging->name[0] = '\0';
	return 0;
}

int staging_replace(struct staging *staging, int parent, const char *name, struct error *err)
{
	if (renameat2(staging->store->tmp, staging->name, parent, name, RENAME_EXCHANGE) < 0)
		return error_errno(err, "replacing %s in the store", name);
	return 0;
}
