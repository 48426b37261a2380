#include "base/peer_output.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"

static int create(void *context)
{
	struct peer_output *output = context;
	return new_file_open(&output->file, output->dir);
}

static int commit(void *context)
{
	struct peer_output *output = context;
	return new_file_commit(&output->file, output->fd, output->name);
}

static int discard(void *context)
{
	new_file_discard(context);
	return 0;
}

void peer_output_drop(struct peer_output *output)
{
	if (output->file.temporary[0])
		(void)peer_do(output->peer, discard, &output->file);
	close_fd(&output->fd);
	close_fd(&output->dir);
}

int peer_output_open(struct peer_output *output, const struct peer *peer, const char *path,
		     struct error *err)
{
	*output = NO_PEER_OUTPUT;
	output->peer = peer;
	output->name = strrchr(path, '/') + 1;

	auto_free char *directory = strndup(path, (size_t)(output->name - path));
	if (!directory)
		return error_errno(err, "creating it");
	output->dir = peer_open(peer, directory, "directory", err);
	if (output->dir < 0)
		return output->dir;

	/* A rename would replace a device or a link, not write through it. */
	struct stat status;
	if (fstatat(output->dir, output->name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
	    !S_ISREG(status.st_mode))
		return error_set(err, EINVAL, "it exists, and is not a regular file");

	output->fd = peer_do(peer, create, output);
	return output->fd < 0 ? error_errno(err, "creating it") : 0;
}

int peer_output_commit(struct peer_output *output, struct error *err)
{
	if (fsync(output->fd) < 0 || peer_do(output->peer, commit, output) < 0)
		return error_errno(err, "writing it");
	/* The file again: a file system need not make one durable while it has no name. */
	if (fsync(output->fd) < 0 || fsync(output->dir) < 0)
		return error_errno(err, "syncing its directory");
	return 0;
}
