/*
 * Extracts what an untrusted sender sends. Every name is one component, used relative to an open
 * directory. Directories are opened without following links, and files and links are made apart and
 * then named, so nothing that exists is ever written through.
 */
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/new_file.h"
#include "base/util.h"
#include "wire/file_tree.h"
#include "wire/file_tree_wire.h"

struct entry {
	uint32_t type;
	char name[NAME_MAX + 1];
	const char *target; /* Of a link. Valid until the next frame is received. */
	mode_t mode;
	struct timespec times[2];
};

static int write_error(struct file_tree *tree)
{
	return error_errno(tree->err, "cannot write %s", tree->path);
}

/* Decodes the current frame. */
static int parse_entry(struct file_tree *tree, struct entry *entry)
{
	const struct frame *frame = &tree->frame;
	struct file_tree_attributes attributes;

	if ((frame->type != FILE_TREE_FILE && frame->type != FILE_TREE_LINK &&
	     frame->type != FILE_TREE_ENTER) ||
	    frame->size <= sizeof(attributes))
		return file_tree_protocol_error(tree, "an unexpected message");
	memcpy(&attributes, frame->payload, sizeof(attributes));

	const char *name = frame->payload + sizeof(attributes);
	const char *end = frame->payload + frame->size;
	size_t length = strlen(name);
	const char *last = frame->type == FILE_TREE_LINK ? name + length + 1 : name;
	if (last >= end || last + strlen(last) != end || attributes.mtime_ns >= NS_PER_S)
		return file_tree_protocol_error(tree, "a malformed entry");

	bool may_merge = tree->depth == 0 && frame->type == FILE_TREE_ENTER;
	if (length == 0 || length > NAME_MAX || strchr(name, '/') || strcmp(name, "..") == 0 ||
	    (strcmp(name, ".") == 0 && !may_merge))
		return file_tree_protocol_error(tree, "a forbidden file name");

	*entry = (struct entry){
		.type = frame->type,
		.target = last,
		.mode = attributes.mode & (ACCESSPERMS | S_ISVTX),
		.times = { { .tv_nsec = UTIME_OMIT }, { attributes.mtime_s, attributes.mtime_ns } },
	};
	memcpy(entry->name, name, length);
	return 0;
}

static bool is_zero(const char *bytes, size_t size)
{
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* Leaves holes for frames of zeros, so that a sparse file does not swell. */
static int receive_data(struct file_tree *tree, int fd)
{
	const struct frame *frame = &tree->frame;

	for (uint64_t offset = 0;; offset += frame->size) {
		if (file_tree_next(tree) < 0)
			return error_result(tree->err);
		if (frame->type != FILE_TREE_DATA)
			return file_tree_protocol_error(tree, "an unfinished file");
		if (frame->size == 0)
			return ftruncate(fd, (off_t)offset) < 0 ? write_error(tree) : 0;
		if (!is_zero(frame->payload, frame->size) &&
		    pwrite_full(fd, frame->payload, frame->size, offset) < 0)
			return write_error(tree);
	}
}

static int make_file(struct file_tree *tree, int dir, const char *name, const struct entry *entry)
{
	auto_new_file struct new_file file;
	auto_fd int fd = new_file_open(&file, dir);
	if (fd < 0)
		return write_error(tree);
	if (receive_data(tree, fd) < 0)
		return error_result(tree->err);
	/* NFS reports a failed write only when a descriptor is closed. */
	int spare = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (spare < 0 || close(spare) < 0 || fchmod(fd, entry->mode) < 0 ||
	    futimens(fd, entry->times) < 0 || new_file_commit(&file, fd, name) < 0)
		return write_error(tree);
	return 0;
}

static int make_link(struct file_tree *tree, int dir, const char *name, const struct entry *entry)
{
	auto_new_file struct new_file link;
	if (new_file_symlink(&link, dir, entry->target) < 0 ||
	    utimensat(dir, link.temporary, entry->times, AT_SYMLINK_NOFOLLOW) < 0 ||
	    new_file_commit(&link, -1, name) < 0)
		return write_error(tree);
	return 0;
}

/* Returns whether there is something to replace. */
static int check_replaceable(struct file_tree *tree, int dir, const char *name)
{
	struct stat old;
	if (fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? false : write_error(tree);
	if (S_ISREG(old.st_mode) || S_ISLNK(old.st_mode))
		return true;

	bool directory = S_ISDIR(old.st_mode);
	return error_set(tree->err, directory ? EISDIR : EINVAL,
			 "cannot replace %s, which is a %s: choose another destination", tree->path,
			 directory ? "directory" : "device, FIFO or socket");
}

static int receive_leaf(struct file_tree *tree, int dir, const char *name,
			const struct entry *entry)
{
	int exists = check_replaceable(tree, dir, name);
	if (exists < 0)
		return exists;

	int result = entry->type == FILE_TREE_FILE ? make_file(tree, dir, name, entry)
						   : make_link(tree, dir, name, entry);
	if (result == 0 && !exists)
		undo_log_add(&tree->created, UNDO_NEW_LEAF, name);
	return result;
}

static int receive_entry(struct file_tree *tree, int dir, const char *name,
			 const struct entry *entry);

static int receive_contents(struct file_tree *tree, int dir)
{
	if (tree->depth == FILE_TREE_MAX_DEPTH)
		return file_tree_protocol_error(tree, "directories nested too deeply");

	tree->depth++;
	while (file_tree_next(tree) == 0) {
		if (tree->frame.type == FILE_TREE_LEAVE) {
			tree->depth--;
			return 0;
		}

		struct entry entry = { 0 };
		if (parse_entry(tree, &entry) < 0)
			break;
		size_t length = file_tree_push_path(tree, entry.name);
		if (receive_entry(tree, dir, entry.name, &entry) < 0)
			break;
		tree->path[length] = '\0';
	}
	return error_result(tree->err);
}

static int receive_directory(struct file_tree *tree, int parent, const char *name,
			     const struct entry *entry)
{
	bool is_new = mkdirat(parent, name, S_IRWXU) == 0;
	if (!is_new && errno != EEXIST)
		return write_error(tree);
	undo_log_add(&tree->created, is_new ? UNDO_ENTER_NEW : UNDO_ENTER_EXISTING, name);

	auto_fd int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (dir < 0 && errno == ENOTDIR)
		return error_set(tree->err, ENOTDIR,
				 "cannot copy a directory onto %s, which is a file or a link: "
				 "remove it or choose another destination",
				 tree->path);
	struct stat old;
	if (dir < 0 || fstat(dir, &old) < 0)
		return write_error(tree);

	/* An earlier copy of a read-only directory has to be opened up while it is filled. */
	bool locked = (old.st_mode & S_IRWXU) != S_IRWXU;
	if (locked)
		(void)fchmod(dir, old.st_mode | S_IRWXU);
	if (receive_contents(tree, dir) < 0) {
		if (locked)
			(void)fchmod(dir, old.st_mode);
		return error_result(tree->err);
	}
	undo_log_add(&tree->created, UNDO_LEAVE, "");

	/* Someone else's directory can be writable, yet its attributes are not ours to set. */
	if ((fchmod(dir, entry->mode) < 0 || futimens(dir, entry->times) < 0) && errno != EPERM)
		return write_error(tree);
	return 0;
}

static int receive_entry(struct file_tree *tree, int dir, const char *name,
			 const struct entry *entry)
{
	if (entry->type == FILE_TREE_ENTER)
		return receive_directory(tree, dir, name, entry);
	return receive_leaf(tree, dir, name, entry);
}

/* `result` is that of a copy into `dir`. */
static int undo_if_interrupted(struct file_tree *tree, int dir, int result)
{
	if (result == -ECONNRESET)
		undo_log_apply(&tree->created, dir);
	return result;
}

static int receive_into(struct file_tree *tree, int dir, const struct entry *entry)
{
	/* A merge leaves the destination's own mode alone: it may well be the user's home. */
	if (strcmp(entry->name, ".") == 0)
		return receive_contents(tree, dir);

	file_tree_push_path(tree, entry->name);
	return receive_entry(tree, dir, entry->name, entry);
}

static int receive_as(struct file_tree *tree, const char *path, const struct entry *entry)
{
	if (entry->type != FILE_TREE_ENTER && path[strlen(path) - 1] == '/')
		return error_set(tree->err, ENOTDIR,
				 "there is no directory %s: create it, or drop the final slash",
				 tree->path);

	auto_free char *parent = strdup(path);
	auto_free char *name = strdup(path);
	if (!parent || !name)
		return write_error(tree);
	auto_fd int dir = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0)
		return error_errno(tree->err, "cannot open the directory that is to hold %s",
				   tree->path);
	return undo_if_interrupted(tree, dir, receive_entry(tree, dir, basename(name), entry));
}

static int receive_top(struct file_tree *tree, const char *path, const struct entry *entry,
		       bool trusted)
{
	auto_fd int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir >= 0)
		return undo_if_interrupted(tree, dir, receive_into(tree, dir, entry));
	if (errno != ENOENT && errno != ENOTDIR)
		return write_error(tree);

	struct stat old;
	if (entry->type != FILE_TREE_FILE || lstat(path, &old) < 0 || !S_ISLNK(old.st_mode))
		return receive_as(tree, path, entry);

	/* An earlier copy may have planted this link. Replacing it would ruin /dev/stdout. */
	if (!trusted)
		return error_set(tree->err, ELOOP,
				 "%s is a symbolic link: remove it, or name the file it points to",
				 tree->path);
	auto_free char *target = realpath(path, NULL);
	return receive_as(tree, target ? target : path, entry);
}

static int receive_tree(struct file_tree *tree, const char *path, const char *source)
{
	if (path[0] == '\0')
		return error_set(tree->err, EINVAL, "the destination is empty: name a path");

	struct entry entry = { 0 };
	if (file_tree_next(tree) < 0 || parse_entry(tree, &entry) < 0)
		return error_result(tree->err);
	if (source) {
		char expected[NAME_MAX + 1];
		file_tree_top_name(source, expected);
		if (strcmp(entry.name, expected) != 0)
			return file_tree_protocol_error(tree, "a file that was not asked for");
	}

	if (receive_top(tree, path, &entry, !source) < 0 || file_tree_next(tree) < 0)
		return error_result(tree->err);
	return tree->peer_done ? 0 : file_tree_protocol_error(tree, "more than was asked for");
}

int file_tree_receive(int socket, const char *path, const char *source, struct error *err)
{
	struct file_tree tree = { .socket = socket, .err = err };

	file_tree_push_path(&tree, path);
	int result = receive_tree(&tree, path, source);
	free(tree.created.steps);
	return file_tree_finish(&tree, result);
}
