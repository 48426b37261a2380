/* The requests that change the folder. None makes a device, or a file that is setuid or setgid. */
#include <fcntl.h>
#include <sys/uio.h>

#include "base/util.h"
#include "folder/owner.h"
#include "folder/request.h"

static int outcome(int result)
{
	return result < 0 ? -errno : 0;
}

static mode_t permitted(uint32_t mode, mode_t type)
{
	return mode & (ACCESSPERMS | S_ISVTX | (S_ISDIR(type) ? S_ISGID : 0));
}

/* The folder itself is not the guest's to make, move or remove. */
static int find_entry(struct place *place, const char *path)
{
	return !path[0] || strcmp(path, ".") == 0 ? -EBUSY : place_find(place, path, 0);
}

static int make_file(const struct request *request, struct place place)
{
	uint32_t type = request->head.mode & S_IFMT;
	mode_t mode = permitted(request->head.mode, type);

	if (type == S_IFDIR)
		return outcome(mkdirat(place.fd, place.name, mode));
	if (type == S_IFLNK)
		return outcome(symlinkat(request->data, place.fd, place.name));
	if (type == S_IFREG && request->head.flags & FOLDER_WRITABLE) {
		int fd = openat(place.fd, place.name, O_RDWR | O_CREAT | O_EXCL, mode);
		return outcome(fd < 0 ? fd : handle_keep(request->head.node, fd, true));
	}
	if (type != S_IFREG && type != S_IFIFO && type != S_IFSOCK)
		return -EPERM;
	return outcome(mknodat(place.fd, place.name, type | mode, 0));
}

/* On a file system that cannot record the owner, the file stays the server's. */
int serve_create(struct request *request)
{
	struct stat status;
	auto_place struct place place = NO_PLACE;
	int result = find_entry(&place, request->path) ?: make_file(request, place);

	if (result == 0 && place_stat(place, 0, &status) == 0)
		owner_set(place, &status, (struct owner){ request->head.uid, request->head.gid });
	return result;
}

int serve_link(struct request *request)
{
	struct stat status;
	auto_place struct place old = NO_PLACE, new = NO_PLACE;
	int result = find_entry(&old, request->data)
			     ?: find_entry(&new, request->path) ?: place_stat(old, 0, &status);
	if (result != 0)
		return result;
	if (status.st_mode & (S_ISUID | S_ISGID) || S_ISBLK(status.st_mode) ||
	    S_ISCHR(status.st_mode))
		return -EPERM;
	return outcome(linkat(old.fd, old.name, new.fd, new.name, 0));
}

/* RENAME_WHITEOUT would make a device. */
int serve_rename(struct request *request)
{
	auto_place struct place old = NO_PLACE, new = NO_PLACE;
	if (request->head.mode & ~(uint32_t)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	return find_entry(&old, request->data)
		       ?: find_entry(&new, request->path)
				  ?: outcome(renameat2(old.fd, old.name, new.fd, new.name,
						       request->head.mode));
}

int serve_remove(struct request *request)
{
	int flags = request->head.flags & FOLDER_IS_DIRECTORY ? AT_REMOVEDIR : 0;
	auto_place struct place place = NO_PLACE;
	return find_entry(&place, request->path) ?: outcome(unlinkat(place.fd, place.name, flags));
}

/* chmod(2) has no way not to follow a link. One that is swapped in meets the chroot. */
static int set_mode(struct place place, const struct stat *status, uint32_t wanted)
{
	mode_t mode = permitted(wanted, status->st_mode);
	if (S_ISLNK(status->st_mode))
		return -EOPNOTSUPP;
	return outcome(place.name[0] ? fchmodat(place.fd, place.name, mode, 0)
				     : fchmod(place.fd, mode));
}

static int set_times(struct place place, const struct folder_request *head)
{
	struct timespec times[] = { { head->atime.seconds, head->atime.nanoseconds },
				    { head->mtime.seconds, head->mtime.nanoseconds } };
	return outcome(place.name[0] ? utimensat(place.fd, place.name, times, AT_SYMLINK_NOFOLLOW)
				     : futimens(place.fd, times));
}

static int set_size(const struct request *request)
{
	int fd = handle_get(&request->head, request->path, true, false);
	return fd < 0 ? fd : outcome(ftruncate(fd, (off_t)request->head.offset));
}

int serve_set(struct request *request)
{
	const struct folder_request *head = &request->head;
	struct stat status;
	auto_place struct place place = NO_PLACE;
	int result = place_find(&place, request->path, head->node)
			     ?: place_stat(place, head->inode, &status);

	if (result == 0 && head->flags & FOLDER_SET_OWNER)
		result = owner_set(place, &status, (struct owner){ head->uid, head->gid });
	if (result == 0 && head->flags & FOLDER_SET_MODE)
		result = set_mode(place, &status, head->mode);
	if (result == 0 && head->flags & FOLDER_SET_SIZE)
		result = set_size(request);
	if (result == 0 && head->flags & FOLDER_SET_TIMES)
		result = set_times(place, head);
	return result;
}

int serve_write(struct request *request)
{
	int flags = request->head.flags & FOLDER_APPEND ? RWF_APPEND : 0;
	int fd = handle_get(&request->head, request->path, true, false);
	if (fd < 0 || request->head.offset > INT64_MAX - FOLDER_MAX_DATA)
		return fd < 0 ? fd : -EFBIG;

	for (size_t done = 0; done < request->data_size;) {
		struct iovec rest = { (void *)(request->data + done), request->data_size - done };
		ssize_t size = pwritev2(fd, &rest, 1, (off_t)(request->head.offset + done), flags);
		if (size <= 0)
			return size < 0 ? -errno : -EIO;
		done += (size_t)size;
	}
	return 0;
}
