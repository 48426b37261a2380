#include "folder/place.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/util.h"

/* Below the usual limit of 1024 descriptors. */
#define MAX_HANDLES 960

static struct {
	int top;
	const char *entry;
	uint64_t salt;
} folder;

static struct handle {
	uint64_t node, used; /* An entry that was never used is free. */
	int fd;
	bool writable;
} handles[MAX_HANDLES];

static uint64_t uses;

static uint64_t scramble(uint64_t number)
{
	return number * UINT64_C(0x9e3779b97f4a7c15) >> 33 << 32;
}

void places_init(int top, const char *entry)
{
	struct stat status = { 0 };
	(void)fstat(top, &status);
	folder.top = top;
	folder.entry = entry;
	folder.salt = scramble(status.st_ino);
}

const char *places_entry(void)
{
	return folder.entry;
}

uint64_t place_inode(const struct stat *status)
{
	return status->st_ino ^ scramble(status->st_dev + 1) ^ folder.salt;
}

static struct handle *find_handle(uint64_t node)
{
	for (struct handle *handle = handles; handle < handles + MAX_HANDLES; handle++)
		if (handle->used && handle->node == node)
			return handle;
	return NULL;
}

void place_close(struct place *place)
{
	if (place->fd >= 0 && place->fd != folder.top && place->name[0])
		close(place->fd);
}

int place_find(struct place *place, const char *path, uint64_t node)
{
	if (!path[0]) {
		const struct handle *handle = find_handle(node);
		*place = (struct place){ handle ? handle->fd : -1, "" };
		return handle ? 0 : -ESTALE;
	}
	if (strcmp(path, ".") == 0) {
		*place = (struct place){ folder.top, folder.entry ?: "." };
		return 0;
	}

	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	if (folder.entry || !name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return -EINVAL;
	if (!slash) {
		*place = (struct place){ folder.top, name };
		return 0;
	}

	auto_free char *parent = strndup(path, (size_t)(name - path));
	struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	*place = (struct place){ (int)syscall(SYS_openat2, folder.top, parent, &how, sizeof(how)),
				 name };
	return place->fd < 0 ? -errno : 0;
}

int place_stat(struct place place, uint64_t inode, struct stat *status)
{
	if (fstatat(place.fd, place.name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
		return -errno;
	return inode && inode != place_inode(status) ? -ESTALE : 0;
}

void handle_close(uint64_t node)
{
	struct handle *handle = find_handle(node);
	if (handle) {
		close(handle->fd);
		handle->used = 0;
	}
}

int handle_keep(uint64_t node, int fd, bool writable)
{
	struct handle *oldest = handles;

	handle_close(node);
	for (struct handle *each = handles; oldest->used && each < handles + MAX_HANDLES; each++)
		if (each->used < oldest->used)
			oldest = each;
	if (oldest->used)
		close(oldest->fd);
	*oldest = (struct handle){ node, ++uses, fd, writable };
	return fd;
}

/* Looked at before and after: to open a device or a FIFO has effects, and the name may move. */
static int open_regular(struct place place, uint64_t inode, bool writable)
{
	struct stat before, after;
	int result = place_stat(place, inode, &before);
	if (result < 0 || !S_ISREG(before.st_mode))
		return result ?: -ESTALE;

	auto_fd int fd =
		openat(place.fd, place.name,
		       (writable ? O_RDWR : O_RDONLY) | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	if (fd < 0 || fstat(fd, &after) < 0)
		return -errno;
	return place_inode(&after) == place_inode(&before) ? take_fd(&fd) : -ESTALE;
}

int handle_get(const struct folder_request *request, const char *path, bool writable, bool anew)
{
	struct handle *handle = find_handle(request->node);
	if (handle && !anew && (handle->writable || !writable)) {
		handle->used = ++uses;
		return handle->fd;
	}

	auto_place struct place place = NO_PLACE;
	writable |= handle && handle->writable;
	int fd = !path[0] ? -ESTALE
			  : place_find(&place, path, 0)
				    ?: open_regular(place, request->inode, writable);
	return fd < 0 ? fd : handle_keep(request->node, fd, writable);
}
