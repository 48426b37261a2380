#include "daemon/vm/volumes.h"

#include <sys/stat.h>

#include "daemon/vm/registry.h"
#include "service/name_lock.h"
#include "store/file_copy.h"

mode_t volume_type(const char *name)
{
	struct stat status;
	return fstatat(host.store.volumes, name, &status, AT_SYMLINK_NOFOLLOW) < 0
		       ? 0
		       : status.st_mode & S_IFMT;
}

static bool has_as_disk(struct vm *vm, const char *name, unsigned *disk)
{
	hold(&vm->lock);
	for_each_mount (mount, i, vm->spec.mounts)
		if (mount.disk && strcmp(mount_volume(&mount, vm->member.stack).text, name) == 0) {
			*disk = mount.disk;
			return true;
		}
	return false;
}

struct vm *volume_holder(const char *name, unsigned *disk)
{
	auto_vm_list struct vm_list all = registry_all();

	for (size_t i = 0; i < all.count; i++)
		if (has_as_disk(all.vms[i], name, disk))
			return vm_ref(all.vms[i]);
	return NULL;
}

static bool is_last_on_disk(const json_t *mounts, size_t index)
{
	for_each_mount (other, i, mounts)
		if (i > index && other.disk == mount_at(mounts, index).disk)
			return false;
	return true;
}

/* Release 0.3.0 put a VM's volumes on one disk. Each gets a copy, and the last the disk itself. */
static int keep(int dir, const char *disk, const char *name, bool is_last, struct error *err)
{
	auto_staging struct staging staging = NO_STAGING;

	if (!is_last && (staging_create(&staging, &host.store, err) < 0 ||
			 file_copy_named(dir, staging.dir, disk, err) < 0 ||
			 store_sync_files(staging.dir, err) < 0))
		return error_result(err);
	if (renameat(is_last ? dir : staging.dir, disk, host.store.volumes, name) < 0 ||
	    fsync(host.store.volumes) < 0)
		return error_errno(err, "keeping its volumes");
	return 0;
}

/* Two services of release 0.3.0 could each have a volume of one name. Neither may be lost. */
static struct volume_name name_to_keep(const struct vm *vm, const struct mount *mount, int dir)
{
	struct volume_name name = mount_volume(mount, vm->member.stack);
	struct stat own, kept;
	char key[NAME_SIZE];

	if (!vm->spec.has_old_volumes || fstatat(dir, disk_name(mount->disk), &own, 0) < 0 ||
	    fstatat(host.store.volumes, name.text, &kept, 0) < 0 || kept.st_ino == own.st_ino)
		return name;
	(void)snprintf(key, sizeof(key), "%.31s-%.31s", mount->key, vm->member.service);
	return volume_name(vm->member.stack, key);
}

int volumes_keep(const struct vm *vm, int dir, struct error *err)
{
	for_each_mount (mount, i, vm->spec.mounts) {
		/* The disk is missing if an earlier removal got this far. */
		if (mount.disk && mount_volume(&mount, vm->member.stack).is_volume &&
		    faccessat(dir, disk_name(mount.disk), F_OK, 0) == 0 &&
		    keep(dir, disk_name(mount.disk), name_to_keep(vm, &mount, dir).text,
			 is_last_on_disk(vm->spec.mounts, i), err) < 0)
			return error_result(err);
	}
	return 0;
}

void volumes_forget(const struct vm *vm)
{
	for_each_mount (mount, i, vm->spec.mounts) {
		struct volume_name name = mount_volume(&mount, vm->member.stack);
		if (mount.disk && name.is_volume && fsync(host.store.vms) == 0)
			(void)unlinkat(host.store.volumes, name.text, 0);
	}
}

static int commit_one(void *pending, const char *name, struct error *err)
{
	unsigned flags = volume_type(name) == S_IFREG ? RENAME_EXCHANGE : RENAME_NOREPLACE;

	/* A disk that has just been exchanged may come round again. */
	if (faccessat(*(int *)pending, name, F_OK, 0) == 0 && volume_type(name) == S_IFDIR)
		return 0;
	if (renameat2(*(int *)pending, name, host.store.volumes, name, flags) < 0)
		return error_errno(err, "adding the volume %s to the store", name);
	return 0;
}

int volumes_commit(int pending, struct error *err)
{
	if (tree_for_each(pending, commit_one, &pending, err) < 0)
		return error_result(err);
	return fsync(host.store.volumes) < 0 ? error_errno(err, "syncing the store") : 0;
}

/* `all` is an object of descriptions, by the names in volumes/. */
static json_t *find_or_add(json_t *all, const char *name, bool is_block)
{
	const char *at = strchr(name, '@');
	if (at && !json_object_get(all, name))
		json_object_set_new(
			all, name,
			json_pack("{ss so? sb s[]}", "name", at + 1, "stack",
				  at > name ? json_stringn(name, (size_t)(at - name)) : NULL,
				  "block", is_block, "vms"));
	return json_object_get(all, name);
}

static int add_kept(void *all, const char *name, struct error *err)
{
	(void)err;
	find_or_add(all, name, volume_type(name) == S_IFREG);
	return 0;
}

static void add_used(json_t *all, struct vm *vm)
{
	hold(&vm->lock);
	for_each_mount (mount, i, vm->spec.mounts) {
		struct volume_name name = mount_volume(&mount, vm->member.stack);
		json_t *vms = json_object_get(find_or_add(all, name.text, mount.disk), "vms");
		const char *last = json_string_value(json_array_get(vms, json_array_size(vms) - 1));
		if (vms && (!last || strcmp(last, vm->name) != 0))
			json_array_append_new(vms, json_string(vm->name));
	}
}

json_t *volumes_describe(const char *stack, struct error *err)
{
	auto_json json_t *all = json_object();
	auto_vm_list struct vm_list vms = registry_all();
	const char *name;
	json_t *volume;

	for (size_t i = 0; i < vms.count; i++)
		add_used(all, vms.vms[i]);
	if (tree_for_each(host.store.volumes, add_kept, all, err) < 0)
		return NULL;

	auto_free char *text = json_dumps(all, JSON_SORT_KEYS);
	auto_json json_t *sorted = json_loads(text, 0, NULL);
	json_t *list = json_array();
	json_object_foreach (sorted, name, volume)
		if (!stack || strcmp(json_text(volume, "stack"), stack) == 0)
			json_array_append(list, volume);
	return list;
}

bool volumes_exist(const char *stack)
{
	auto_json json_t *list = volumes_describe(stack, &(struct error){ 0 });
	return json_array_size(list) > 0;
}

int volume_remove(const char *stack, const char *key, struct error *err)
{
	struct volume_name name = volume_name(stack, key);
	auto_name_lock struct name_lock lock = name_lock_take(VOLUME_LOCK, name.text);
	auto_json json_t *list = volumes_describe(stack, err);

	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *volume = json_array_get(list, i);
		const char *user =
			json_string_value(json_array_get(json_object_get(volume, "vms"), 0));
		if (strcmp(json_text(volume, "name"), key) != 0)
			continue;
		if (user)
			return error_set(err, EBUSY, "the volume %s is in use; remove %s first",
					 key, user);
		return store_remove(&host.store, host.store.volumes, name.text, err);
	}
	return !list ? error_result(err)
		     : error_set(err, ENOENT, "no such volume: %s; `vmctl volume ls` lists them",
				 key);
}

int volumes_prune(const char *stack, json_t *removed, struct error *err)
{
	auto_json json_t *list = volumes_describe(stack, err);

	for (size_t i = 0; i < json_array_size(list); i++) {
		json_t *volume = json_array_get(list, i);
		int result =
			volume_remove(json_text(volume, "stack"), json_text(volume, "name"), err);
		if (result == 0)
			json_array_append(removed, volume);
		else if (result != -EBUSY && result != -ENOENT)
			return result;
	}
	return list ? 0 : error_result(err);
}
