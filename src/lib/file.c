/* One file of a guest, read or written piece by piece: a copy with no file on the host. */
#include "base/util.h"
#include "lib/copy.h"
#include "wire/file_tree_wire.h"

#define MAX_LINKS 40
#define DEFAULT_MODE 0644

struct vmfork_file {
	struct file_tree tree;
	bool is_for_writing;
	bool has_ended;
	struct error failure; /* Its code is zero until the transfer breaks. */
};

/* Any end is final. */
static int finish(struct vmfork_file *file, int result, struct vmfork_error **error)
{
	if (!file->has_ended)
		file_tree_finish(&file->tree, result);
	file->has_ended = true;
	return file->failure.code ? error_export(&file->failure, error) : 0;
}

static int connect_to(struct vmfork_file *file, struct vmfork_store *store, const char *vm,
		      const char *path, const struct vmfork_file_options *options,
		      struct vmfork_error **error)
{
	struct params params = { 0 };
	params_text(&params, "vm", vm);
	params_text(&params, "path", path);
	params_flag(&params, "parents", file->is_for_writing);
	params_text(&params, "user", file->is_for_writing ? options->user : NULL);

	close_fd(&file->tree.socket);
	file->tree.socket = copy_connect(&params, store, file->is_for_writing ? "vm.put" : "vm.get",
					 options->stall_ms, error);
	return MIN(file->tree.socket, 0);
}

/* Where its last component begins. */
static size_t name_offset(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? (size_t)(slash + 1 - path) : 0;
}

/* It is sent to its directory, lest a directory of its own name take it in. */
static int open_for_writing(struct vmfork_file *file, struct vmfork_store *store, const char *vm,
			    const char *path, const struct vmfork_file_options *options,
			    struct vmfork_error **error)
{
	const char *name = path + name_offset(path);
	if (!name[0] || !strcmp(name, ".") || !strcmp(name, "..") || strlen(name) > NAME_MAX)
		return error_raise(error, EINVAL, "%s does not end in the name of a file", path);

	char directory[PATH_MAX];
	(void)snprintf(directory, sizeof(directory), "%.*s", (int)(name - path), path);
	int status = connect_to(file, store, vm, directory[0] ? directory : "/", options, error);
	if (status < 0)
		return status;

	struct stat attributes = { .st_mode = options->mode ?: DEFAULT_MODE };
	clock_gettime(CLOCK_REALTIME, &attributes.st_mtim);
	status = file_tree_put_entry(&file->tree, FILE_TREE_FILE, &attributes, name, NULL);
	return status < 0 ? finish(file, status, error) : 0;
}

/* Makes `path` that of the target of the link which has just been received. */
static int follow_link(struct file_tree *tree, char path[static PATH_MAX])
{
	const struct frame *frame = &tree->frame;
	size_t at = sizeof(struct file_tree_attributes);
	if (frame->size <= at || (at += strlen(frame->payload + at) + 1) >= frame->size)
		return file_tree_protocol_error(tree, "a malformed entry");

	const char *target = frame->payload + at;
	size_t kept = target[0] == '/' ? 0 : name_offset(path);
	if (snprintf(path + kept, PATH_MAX - kept, "%s", target) >= (int)(PATH_MAX - kept))
		return error_set(tree->err, EINVAL, "%s leads to too long a path", tree->path);
	return 0;
}

static int open_for_reading(struct vmfork_file *file, struct vmfork_store *store, const char *vm,
			    const char *given, const struct vmfork_file_options *options,
			    struct vmfork_error **error)
{
	struct file_tree *tree = &file->tree;
	char path[PATH_MAX];
	copy_text(path, given);

	for (int links = 0; links <= MAX_LINKS; links++) {
		int status = connect_to(file, store, vm, path, options, error);
		if (status < 0)
			return status;
		if ((status = file_tree_next(tree)) < 0)
			return finish(file, status, error);
		if (tree->frame.type == FILE_TREE_FILE)
			return 0;
		if (tree->frame.type == FILE_TREE_ENTER)
			return error_raise(error, EISDIR, "%s is a directory: name a file", given);
		status = tree->frame.type == FILE_TREE_LINK
				 ? follow_link(tree, path)
				 : file_tree_protocol_error(tree, "an unexpected message");
		if (status < 0)
			return finish(file, status, error);
	}
	return error_raise(error, ELOOP, "%s leads through over %d links", given, MAX_LINKS);
}

int vmfork_file_open(struct vmfork_store *store, const char *vm, const char *path,
		     const struct vmfork_file_options *options, struct vmfork_file **file,
		     struct vmfork_error **error)
{
	struct error err;
	struct vmfork_file_options ours;
	if (options_import(&ours, sizeof(ours), options, VMFORK_FILE_WRITE, &err) < 0)
		return error_export(&err, error);
	if (!path || strlen(path) >= PATH_MAX)
		return error_raise(error, EINVAL, "a path has 1 to %d bytes", PATH_MAX - 1);

	struct vmfork_file *opened = calloc(1, sizeof(*opened));
	if (!opened)
		return error_raise(error, ENOMEM, "out of memory");
	opened->tree = (struct file_tree){ .socket = -1, .err = &opened->failure };
	opened->is_for_writing = ours.flags & VMFORK_FILE_WRITE;
	file_tree_push_path(&opened->tree, path);

	int status = (opened->is_for_writing ? open_for_writing : open_for_reading)(
		opened, store, vm, path, &ours, error);
	if (status < 0)
		vmfork_file_close(opened);
	else
		*file = opened;
	return status;
}

int vmfork_file_read(struct vmfork_file *file, const void **data, size_t *size,
		     struct vmfork_error **error)
{
	struct file_tree *tree = &file->tree;
	if (file->is_for_writing)
		return error_raise(error, EBADF, "the file is open for writing");

	int status = file->has_ended ? 0 : file_tree_next(tree);
	if (status == 0 && !file->has_ended && tree->frame.type != FILE_TREE_DATA)
		status = file_tree_protocol_error(tree, "an unfinished file");
	if ((status < 0 || tree->frame.size == 0) && (status = finish(file, status, error)) < 0)
		return status;
	*data = tree->frame.payload;
	*size = tree->frame.size;
	return 0;
}

static int check_writable(const struct vmfork_file *file, struct vmfork_error **error)
{
	if (file->failure.code)
		return error_export(&file->failure, error);
	if (!file->is_for_writing || file->has_ended)
		return error_raise(error, EBADF, "the file is not open for writing");
	return 0;
}

int vmfork_file_write(struct vmfork_file *file, const void *data, size_t size,
		      struct vmfork_error **error)
{
	int status = check_writable(file, error);

	for (size_t done = 0; status == 0 && done < size; done += FILE_TREE_DATA_SIZE) {
		status = file_tree_put(&file->tree, FILE_TREE_DATA, (const char *)data + done,
				       MIN(size - done, FILE_TREE_DATA_SIZE));
		if (status < 0)
			return finish(file, status, error);
	}
	return status;
}

int vmfork_file_commit(struct vmfork_file *file, struct vmfork_error **error)
{
	int status = check_writable(file, error);
	if (status < 0)
		return status;
	return finish(file, file_tree_put(&file->tree, FILE_TREE_DATA, NULL, 0), error);
}

void vmfork_file_close(struct vmfork_file *file)
{
	if (!file)
		return;
	close_fd(&file->tree.socket);
	frame_free(&file->tree.frame);
	free(file);
}
