#include "daemon/ops/run_mounts.h"

#include <sys/stat.h>

#include "daemon/ops/scratch.h"
#include "daemon/vm/volumes.h"
#include "store/file_copy.h"

static bool flag(const json_t *mount, const char *name)
{
	return json_is_true(json_object_get(mount, name));
}

void run_mounts_drop(struct run_mounts *mounts)
{
	staging_drop(&mounts->pending);
	while (mounts->lock_count > 0)
		name_lock_release(&mounts->locks[--mounts->lock_count]);
	json_decref(take_ptr(mounts->list));
}

/* A stack that was forked goes on with its copy, since its original may still write the folder. */
static void prefer_copy(json_t *mount, const char *path, const char *stack)
{
	char warning[PATH_MAX + 256];

	for (size_t length = 1; stack[0] && length <= strlen(path); length++) {
		struct mount_key key = mount_key_of(path, length);
		if ((length > 1 && path[length] && path[length] != '/') ||
		    !volume_type(volume_name(stack, key.text).text))
			continue;
		mount_use_copy(mount, length, HOME_STACK);
		(void)snprintf(
			warning, sizeof(warning),
			"%s has a copy of %.*s from its fork, and uses that; to go back to the "
			"host's, take the stack down and run `vmctl volume rm %s/%s`",
			stack, (int)length, path, stack, key.text);
		operation_warn(warning);
		return;
	}
}

static int find_bind(json_t *mount, const struct run_options *options, struct error *err)
{
	char path[PATH_MAX] = "";
	struct stat status;
	auto_fd int fd = peer_open(options->files.peer, json_text(mount, "source"),
				   "folder or file to share", err);
	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || readlink(fd_path(fd, NULL).text, path, sizeof(path) - 1) < 0)
		return error_errno(err, "finding %s", json_text(mount, "source"));

	const char *slash = S_ISDIR(status.st_mode) ? NULL : strrchr(path, '/');
	if (slash && flag(mount, "overlay"))
		return error_set(err, EINVAL, "%s is a file, and an overlay needs a directory",
				 path);
	size_t length = slash ? MAX((size_t)(slash - path), 1) : strlen(path);
	if (json_object_set_new(mount, "source", json_stringn(path, length)) < 0 ||
	    json_object_set_new(mount, "entry", json_string(slash ? slash + 1 : "")) < 0)
		return error_set(err, EINVAL, "the path %s is not UTF-8", path);
	mount_set_user(mount, options->files.peer);
	mount_set_home(mount, HOME_HOST);
	if (!flag(mount, "read_only") && !flag(mount, "overlay"))
		prefer_copy(mount, path, options->member.stack);
	return 0;
}

/*
 * A service has a volume of its own under a longer name if release 0.3.0 gave two services one
 * each. So it has if a program asks for that in 0.3.0's way.
 */
static int name_volume(json_t *mount, const struct member *member, const struct vm *replaced,
		       struct error *err)
{
	const char *name = json_text(mount, "source");
	char own[NAME_SIZE];
	if (!name_is_valid(name) || flag(mount, "overlay"))
		return error_set(err, EINVAL,
				 "\"%.100s\" is not a volume's name, or is one with an overlay",
				 name);

	struct volume_name volume = volume_name(member->stack, name);
	auto_vm struct vm *holder = volume_holder(volume.text, &(unsigned){ 0 });
	(void)snprintf(own, sizeof(own), "%.31s-%.31s", name, member->service);
	struct volume_name apart = volume_name(member->stack, own);
	auto_vm struct vm *keeper = volume_holder(apart.text, &(unsigned){ 0 });
	bool is_apart = flag(mount, "is_services") &&
			((holder && holder != replaced) || keeper || volume_type(apart.text));
	bool is_stacks = member->stack[0] &&
			 (!flag(mount, "external") || holder || volume_type(volume.text));

	json_object_set_new(mount, "key", json_string(is_apart ? own : name));
	mount_set_home(mount, is_stacks ? HOME_STACK : HOME_STORE);
	return 0;
}

static int add_in_order(json_t *list, json_t *mount, struct error *err)
{
	auto_free char *path = strdup(json_text(mount, "path"));
	size_t length = path ? strlen(path) : 0, at = 0;

	while (length > 0 && path[length - 1] == '/')
		path[--length] = '\0';
	if (length == 0)
		return error_set(err, EINVAL, "nothing can be mounted on /");
	json_object_set_new(mount, "path", json_string(path));
	for_each_mount (other, i, list) {
		if (strcmp(other.path, path) == 0)
			return error_set(err, EINVAL, "two mounts are on %s", path);
		at += strlen(other.path) <= length;
	}
	return json_array_insert(list, at, mount);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* In order, so that two runs cannot wait for each other. */
static void lock_volumes(struct run_mounts *mounts, const char *stack)
{
	struct volume_name names[MAX_MOUNTS];
	size_t count = 0;

	for_each_mount (mount, i, mounts->list)
		if ((names[count] = mount_volume(&mount, stack)).is_volume)
			count++;
	qsort(names, count, sizeof(*names), compare_names);
	for (size_t i = 0; i < count; i++)
		if (i == 0 || strcmp(names[i].text, names[i - 1].text) != 0)
			mounts->locks[mounts->lock_count++] =
				name_lock_take(VOLUME_LOCK, names[i].text);
}

static int check_free(const struct mount *mount, const char *stack, const struct vm *replaced,
		      struct error *err)
{
	auto_vm struct vm *holder =
		volume_holder(mount_volume(mount, stack).text, &(unsigned){ 0 });
	if (!holder || holder == replaced || flag(mount->json, "copy_if_used"))
		return 0;
	return error_set(
		err, EBUSY,
		"the volume %s is a disk of %s; remove that VM, which keeps the volume, and "
		"then share it",
		mount->source, holder->name);
}

int run_mounts_begin(struct run_mounts *mounts, const struct run_options *options,
		     const struct vm *replaced, struct error *err)
{
	auto_json json_t *given = json_deep_copy(options->files.mounts);

	for_each_mount (mount, i, given)
		if (mount.type == MOUNT_BIND ? mount.source[0] != '/'
					     : mount.type == MOUNT_VOLUME && !mount.source[0])
			return error_set(err, EINVAL,
					 "the mount on %s needs a source: an absolute path, or a "
					 "volume's name",
					 mount.path);

	mounts->list = given ? json_array() : NULL;
	for_each_mount (mount, i, given)
		if ((mount.type == MOUNT_BIND && find_bind(mount.json, options, err) < 0) ||
		    (mount.type == MOUNT_VOLUME &&
		     name_volume(mount.json, &options->member, replaced, err) < 0) ||
		    add_in_order(mounts->list, mount.json, err) < 0)
			return error_result(err);

	lock_volumes(mounts, options->member.stack);
	for_each_mount (mount, i, mounts->list)
		if (mount.type == MOUNT_VOLUME &&
		    check_free(&mount, options->member.stack, replaced, err) < 0)
			return error_result(err);
	return 0;
}

struct placing {
	struct run_mounts *mounts;
	struct launch *launch;
	const struct vm *replaced;
	json_t *disks;
};

/* The volume's disk, or -ENOENT if it has none. Sets *is_lent unless it can be had for good. */
static int open_disk(const struct placing *placing, const char *name, bool *is_lent,
		     struct error *err)
{
	unsigned index;
	auto_vm struct vm *holder = volume_holder(name, &index);
	auto_fd int dir = holder ? vm_open_dir(holder, err) : -1;
	if (!holder && volume_type(name) != S_IFREG)
		return -ENOENT;

	*is_lent = holder && holder != placing->replaced;
	int fd = holder ? openat(dir, disk_name(index), O_RDONLY | O_CLOEXEC)
			: openat(host.store.volumes, name, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_set(err, EBUSY, "the volume %s is being moved; try again", name) : fd;
}

/* A new one is a copy of the root disk, so that it starts with what the image has there. */
static int place_disk(const struct placing *placing, const struct mount *mount, int source,
		      bool may_link, struct error *err)
{
	int dir = placing->launch->dir;
	size_t index = json_array_size(placing->disks) + 1;
	auto_fd int root = source < 0 ? openat(dir, FILE_DISK, O_RDONLY | O_CLOEXEC) : -1;

	if (may_link && linkat(AT_FDCWD, fd_path(source, NULL).text, dir, disk_name(index),
			       AT_SYMLINK_FOLLOW) < 0)
		return error_errno(err, "taking up the volume %s", mount->source);
	auto_fd int copy =
		may_link ? -1 : file_duplicate(MAX(source, root), dir, disk_name(index), err);
	if (!may_link && copy < 0)
		return error_wrap(err, "making a disk for the volume %s", mount->source);

	json_object_set_new(mount->json, "disk", json_integer((json_int_t)index));
	json_array_append_new(placing->disks,
			      json_pack("{sI sb}", "size",
					(json_int_t)lseek(MAX(source, root), 0, SEEK_END),
					"read_only", false));
	return 0;
}

static int place_folder(const struct placing *placing, const struct mount *mount, const char *name,
			int disk, struct error *err)
{
	struct staging *pending = &placing->mounts->pending;
	struct peer user = mount_user(mount);

	if (pending->dir < 0 && staging_create(pending, &host.store, err) < 0)
		return error_result(err);
	placing->launch->pending = pending->dir;
	auto_fd int folder = folder_create(pending->dir, name, &user, err);
	if (folder < 0 || disk < 0)
		return MIN(folder, 0);
	return scratch_unpack_volume(placing->launch, mount, disk, err);
}

static int place_volume(const struct placing *placing, size_t index, struct error *err)
{
	const char *stack = placing->launch->vm->member.stack;
	struct mount mount = mount_at(placing->mounts->list, index);
	struct volume_name name = mount_volume(&mount, stack);
	bool is_lent = false, has_room = json_array_size(placing->disks) < VM_MAX_DISKS - 1;

	for_each_mount (other, i, placing->mounts->list)
		if (i < index && other.type == MOUNT_VOLUME && strcmp(other.key, mount.key) == 0) {
			json_mirror(mount.json, other.json, "disk");
			json_mirror(mount.json, other.json, "home");
			return 0;
		}

	auto_fd int disk = open_disk(placing, name.text, &is_lent, err);
	if (disk < 0 && (disk != -ENOENT || volume_type(name.text) == S_IFDIR))
		return disk == -ENOENT ? 0 : disk;
	if (is_lent && !has_room)
		return error_set(err, EBUSY, "it has no room for a copy of the volume %s",
				 mount.source);
	if (is_lent) {
		error_format(err, 0,
			     "the volume %s is another VM's disk, so this one has a copy, "
			     "which goes with it",
			     mount.source);
		operation_warn(err->message);
		mount_set_home(mount.json, HOME_VM);
	} else if (flag(mount.json, "shared") || !has_room) {
		return place_folder(placing, &mount, name.text, disk, err);
	}
	/* A copy leaves a VM that is being replaced as it was, should that fail. */
	return place_disk(placing, &mount, disk, disk >= 0 && !is_lent && !placing->replaced, err);
}

int run_mounts_place(struct run_mounts *mounts, struct launch *launch, const struct vm *replaced,
		     struct error *err)
{
	if (!mounts->list)
		return 0;

	auto_json json_t *json = json_deep_copy(launch->spec.json);
	struct placing placing = { mounts, launch, replaced, json_object_get(json, "disks") };
	for_each_mount (mount, i, mounts->list)
		if (mount.type == MOUNT_VOLUME && place_volume(&placing, i, err) < 0)
			return error_result(err);
	json_object_set(json, "mounts", mounts->list);
	return spec_replace(&launch->spec, json, err);
}

int run_mounts_commit(const struct run_mounts *mounts, struct error *err)
{
	return mounts->pending.dir < 0 ? 0 : volumes_commit(mounts->pending.dir, err);
}
