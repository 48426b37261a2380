/* The requests that change nothing. */
#include <fcntl.h>
#include <sys/vfs.h>

#include "base/util.h"
#include "folder/owner.h"
#include "folder/request.h"

static int stat_into_reply(struct request *request, struct place place, uint64_t inode)
{
	struct stat status;
	int result = place_stat(place, inode, &status);
	if (result == 0)
		request->reply.stat = describe_file(place, &status);
	return result;
}

int serve_stat(struct request *request)
{
	auto_place struct place place = NO_PLACE;
	return place_find(&place, request->path, request->head.node)
		       ?: stat_into_reply(request, place, request->head.inode);
}

int serve_stat_open(struct request *request)
{
	int fd = handle_get(&request->head, request->path, false, false);
	return fd < 0 ? fd : stat_into_reply(request, (struct place){ fd, "" }, 0);
}

int request_open_directory(struct request *request)
{
	struct stat status;
	auto_place struct place place = NO_PLACE;
	int result = place_find(&place, request->path, request->head.node)
			     ?: place_stat(place, request->head.inode, &status);
	if (result < 0)
		return result;
	int fd = openat(place.fd, place.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	return fd < 0 ? -errno : fd;
}

/* An entry that has just gone is left out. */
static void add_entry(struct request *request, int dir, const char *name)
{
	struct stat status;
	struct place place = { dir, name };
	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
	    starts_with(name, FOLDER_OPEN_PREFIX) || place_stat(place, 0, &status) < 0)
		return;

	struct folder_entry *entry = (void *)(request->reply_data + request->reply.size);
	size_t room = roundup(strlen(name) + 1, sizeof(uint64_t));
	entry->stat = describe_file(place, &status);
	entry->size = sizeof(*entry) + room;
	strncpy(entry->name, name, room);
	request->reply.size += (uint32_t)entry->size;
}

int serve_list(struct request *request)
{
	int fd = request_open_directory(request);
	auto_dir DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	if (!listing)
		return fd < 0 ? fd : -ENOMEM;

	seekdir(listing, (long)request->head.offset);
	while (request->reply.size < FOLDER_MAX_DATA - sizeof(struct folder_entry) - NAME_MAX - 1) {
		errno = 0;
		const struct dirent *entry = readdir(listing);
		if (!entry)
			return -errno;
		add_entry(request, fd, entry->d_name);
	}
	request->reply.value = (uint64_t)telldir(listing);
	return 0;
}

int serve_read_link(struct request *request)
{
	auto_place struct place place = NO_PLACE;
	int result = place_find(&place, request->path, request->head.node)
			     ?: stat_into_reply(request, place, request->head.inode);
	if (result < 0)
		return result;

	ssize_t size = readlinkat(place.fd, place.name, request->reply_data, PATH_MAX - 1);
	request->reply.size = (uint32_t)MAX(size, 0);
	return size < 0 ? -errno : 0;
}

int serve_space(struct request *request)
{
	struct statfs status;
	auto_place struct place top = NO_PLACE;
	if (place_find(&top, ".", 0) < 0 || fstatfs(top.fd, &status) < 0)
		return -errno;

	struct folder_space space = { (uint64_t)status.f_frsize, status.f_blocks, status.f_bfree,
				      status.f_bavail,		 status.f_files,  status.f_ffree };
	memcpy(request->reply_data, &space, sizeof(space));
	request->reply.size = sizeof(space);
	return 0;
}

int serve_open(struct request *request)
{
	int fd = handle_get(&request->head, request->path, request->head.flags & FOLDER_WRITABLE,
			    true);
	return fd < 0 ? fd : serve_stat_open(request);
}

int serve_close(struct request *request)
{
	handle_close(request->head.node);
	return 0;
}

/* The guest takes a short answer for the end of the file. */
int serve_read(struct request *request)
{
	uint32_t length = MIN(request->head.length, FOLDER_MAX_DATA), *done = &request->reply.size;
	int fd = handle_get(&request->head, request->path, false, false);
	if (fd < 0)
		return fd;

	for (ssize_t size = 1; size > 0 && *done < length; *done += (uint32_t)size)
		if ((size = pread(fd, request->reply_data + *done, length - *done,
				  (off_t)(request->head.offset + *done))) < 0)
			return -errno;
	return 0;
}

int serve_sync(struct request *request)
{
	bool is_directory = request->head.flags & FOLDER_IS_DIRECTORY;
	auto_fd int dir = is_directory ? request_open_directory(request) : -1;
	int fd = is_directory ? dir : handle_get(&request->head, request->path, false, false);
	if (fd < 0)
		return fd;
	return (request->head.flags & FOLDER_DATA_ONLY ? fdatasync : fsync)(fd) < 0 ? -errno : 0;
}
