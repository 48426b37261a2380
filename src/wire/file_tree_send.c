/* Walks a tree and sends it. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "wire/file_tree.h"
#include "wire/file_tree_wire.h"

static int read_error(struct file_tree *tree)
{
	return error_errno(tree->err, "cannot read %s", tree->path);
}

/* Reads to the end rather than to st_size, which is wrong in /proc and /sys. */
static int send_data(struct file_tree *tree, int fd, const char *name, const struct stat *status)
{
	auto_free char *buffer = malloc(FILE_TREE_DATA_SIZE);
	if (!buffer)
		return read_error(tree);
	if (file_tree_put_entry(tree, FILE_TREE_FILE, status, name, NULL) < 0)
		return error_result(tree->err);

	for (;;) {
		ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer, FILE_TREE_DATA_SIZE));
		if (size < 0)
			return read_error(tree);
		int result = file_tree_put(tree, FILE_TREE_DATA, buffer, (size_t)size);
		if (result < 0 || size == 0)
			return result;
	}
}

static int send_file(struct file_tree *tree, int dir, const char *path, const char *name,
		     const struct stat *status)
{
	/* O_NONBLOCK, in case it has just become a FIFO. */
	auto_fd int fd = openat(dir, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	return fd < 0 ? read_error(tree) : send_data(tree, fd, name, status);
}

static int send_link(struct file_tree *tree, int dir, const char *path, const char *name,
		     const struct stat *status)
{
	auto_free char *target = calloc(1, PATH_MAX + 1);
	if (!target || readlinkat(dir, path, target, PATH_MAX) < 0)
		return read_error(tree);
	return file_tree_put_entry(tree, FILE_TREE_LINK, status, name, target);
}

static int send_entry(struct file_tree *tree, int dir, const char *path, const char *name);

static int send_contents(struct file_tree *tree, DIR *dir)
{
	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(dir);
		if (!entry)
			return errno ? read_error(tree) : 0;
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;

		size_t length = file_tree_push_path(tree, entry->d_name);
		if (send_entry(tree, dirfd(dir), entry->d_name, entry->d_name) < 0)
			return error_result(tree->err);
		tree->path[length] = '\0';
	}
}

static int send_directory(struct file_tree *tree, int parent, const char *path, const char *name,
			  const struct stat *status)
{
	if (tree->depth == FILE_TREE_MAX_DEPTH)
		return error_set(tree->err, ELOOP,
				 "%s is over %d directories deep: copy an archive of it instead",
				 tree->path, FILE_TREE_MAX_DEPTH);

	int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return read_error(tree);
	auto_dir DIR *dir = fdopendir(fd);
	if (!dir) {
		close_fd(&fd);
		return read_error(tree);
	}

	tree->depth++;
	if (file_tree_put_entry(tree, FILE_TREE_ENTER, status, name, NULL) < 0 ||
	    send_contents(tree, dir) < 0)
		return error_result(tree->err);
	tree->depth--;
	return file_tree_put(tree, FILE_TREE_LEAVE, NULL, 0);
}

/* Sends what is at `path` in `dir`, calling it `name`. */
static int send_entry(struct file_tree *tree, int dir, const char *path, const char *name)
{
	struct stat status;
	if (fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return read_error(tree);

	if (S_ISREG(status.st_mode))
		return send_file(tree, dir, path, name, &status);
	if (S_ISLNK(status.st_mode))
		return send_link(tree, dir, path, name, &status);
	if (S_ISDIR(status.st_mode))
		return send_directory(tree, dir, path, name, &status);
	if (tree->depth > 0)
		return 0;
	return error_set(tree->err, EINVAL,
			 "%s is a device, FIFO or socket: name a file, a directory or a link",
			 tree->path);
}

int file_tree_send(int socket, const char *path, struct error *err)
{
	struct file_tree tree = { .socket = socket, .err = err };
	char name[NAME_MAX + 1];

	file_tree_top_name(path, name);
	file_tree_push_path(&tree, path);
	return file_tree_finish(&tree, send_entry(&tree, AT_FDCWD, path, name));
}

int file_tree_send_open(int socket, int fd, const char *path, struct error *err)
{
	struct file_tree tree = { .socket = socket, .err = err };
	char name[NAME_MAX + 1];
	struct stat status;

	file_tree_top_name(path, name);
	file_tree_push_path(&tree, path);
	if (fstat(fd, &status) < 0)
		return file_tree_finish(&tree, read_error(&tree));
	return file_tree_finish(&tree, S_ISDIR(status.st_mode)
					       ? send_directory(&tree, fd, ".", ".", &status)
					       : send_data(&tree, fd, name, &status));
}
