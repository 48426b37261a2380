#include "daemon/host/folder_copies.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/process.h"
#include "daemon/host/host.h"
#include "daemon/host/operation.h"
#include "service/allocated.h"
#include "store/file_copy.h"

struct folder_copy {
	struct volume_name name;
	struct stat source;
	const char *path; /* In the guest, for messages. */
	struct process process;
	int socket;
};

void folder_copies_end(struct folder_copies *copies)
{
	while (copies->count > 0) {
		struct folder_copy *copy = &copies->list[--copies->count];
		close(copy->socket);
		process_kill(&copy->process);
		process_reap(&copy->process);
	}
	free(take_ptr(copies->list));
}

static int start_copier(struct folder_copy *copy, const struct mount *mount, int source, int target,
			struct error *err)
{
	struct peer user = mount_user(mount);
	bool is_one_file = json_is_true(json_object_get(mount->json, "copies_entry"));
	struct folder_command command;
	struct stat store;
	int pair[2];

	if (fstat(host.store.root, &store) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "copying %s", mount->path);
	auto_fd int ours = pair[0], theirs = pair[1];

	folder_command(&command, "copy", store.st_dev, NULL, store.st_ino,
		       is_one_file ? mount->entry : "", &user);
	pid_t pid =
		spawn_start(&(struct spawn){ command.argv, (const char *[]){ NULL }, STDOUT_FILENO,
					     STDOUT_FILENO, (int[]){ source, theirs, target }, 3 });
	if (pid < 0)
		return error_errno(err, "starting %s", command.program);
	if (process_hold_child(&copy->process, pid, err) < 0)
		return error_result(err);
	copy->socket = take_fd(&ours);
	return 0;
}

static int add_copy(struct folder_copies *copies, const struct site *from, const struct site *to,
		    size_t index, struct error *err)
{
	struct mount old = mount_at(from->mounts, index), new = mount_at(to->mounts, index);
	struct folder_copy copy = { mount_volume(&new, to->stack), .path = new.path };
	auto_fd int source = folder_open_top(from, &old, new.subpath, err);
	if (source < 0 || fstat(source, &copy.source) < 0)
		return error_result(err);

	for (const struct folder_copy *other = copies->list; other < copies->list + copies->count;
	     other++) {
		if (strcmp(other->name.text, copy.name.text) != 0)
			continue;
		if (other->source.st_dev == copy.source.st_dev &&
		    other->source.st_ino == copy.source.st_ino)
			return 0;
		return error_set(err, EEXIST, "two different volumes are named %s", new.key);
	}

	struct peer user = mount_user(&new);
	auto_fd int target = folder_create(copy.name.is_volume ? to->pending : to->dir,
					   copy.name.text, &user, err);
	if (target < 0 || start_copier(&copy, &new, source, target, err) < 0)
		return error_result(err);
	copies->list = allocated(reallocarray(copies->list, copies->count + 1, sizeof(copy)));
	copies->list[copies->count++] = copy;
	return 0;
}

int folder_copies_add(struct folder_copies *copies, const struct site *from, const struct site *to,
		      bool volumes, struct error *err)
{
	for_each_mount (mount, i, to->mounts)
		if (mount_is_folder(&mount) && mount.home != HOME_HOST &&
		    mount_volume(&mount, to->stack).is_volume == volumes &&
		    add_copy(copies, from, to, i, err) < 0)
			return error_result(err);
	return 0;
}

static int await_copy(const struct folder_copy *copy, struct error *err)
{
	struct error answer;

	if (operation_wait(copy->socket, NO_DEADLINE) < 0)
		return operation_check(err);
	if (read_full(copy->socket, &answer, sizeof(answer)) < 0)
		return error_set(err, EIO, "the process that was copying %s has ended", copy->path);
	if (!answer.code)
		return 0;
	return error_set(err, abs(answer.code), "copying the folder at %s: %.2000s", copy->path,
			 answer.message);
}

int folder_copies_update(const struct folder_copies *copies, struct error *err)
{
	for (size_t i = 0; i < copies->count; i++)
		(void)send_with_fds(copies->list[i].socket, "", 1, NULL, 0);
	for (size_t i = 0; i < copies->count; i++)
		if (await_copy(&copies->list[i], err) < 0)
			return error_result(err);
	return 0;
}

/* By its bytes, since a reflink would wait for the disk. */
int folders_copy_progress(int source_dir, int target_dir, struct error *err)
{
	auto_fd int source = openat(source_dir, FILE_PROGRESS, O_RDONLY | O_CLOEXEC);
	if (source < 0)
		return errno == ENOENT ? 0 : error_errno(err, "opening its " FILE_PROGRESS " file");

	auto_fd int target = file_create(target_dir, FILE_PROGRESS, 0, err);
	off_t size = MIN(lseek(source, 0, SEEK_END), MAX_MOUNTS * (off_t)sizeof(struct progress));
	return target < 0 || size <= 0 ? MIN(target, 0)
				       : file_patch(source, target, 0, (uint64_t)size, err);
}

int folders_duplicate(const struct site *from, const struct site *to, struct error *err)
{
	auto_folder_copies struct folder_copies copies = { 0 };

	if (!mounts_have_folders(to->mounts))
		return 0;
	if (folder_copies_add(&copies, from, to, false, err) < 0 ||
	    folder_copies_update(&copies, err) < 0)
		return error_result(err);
	return folders_copy_progress(from->dir, to->dir, err);
}
