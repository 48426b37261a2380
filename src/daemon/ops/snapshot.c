#include "daemon/ops/snapshot.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "daemon/host/folder_copies.h"
#include "daemon/vm/volumes.h"
#include "snapshot/state.h"
#include "store/seal.h"

#define SNAPSHOT_VERSION 1
#define FILE_DESCRIPTION "snapshot.json"

/* Of the description but for this field, in a form that white space does not affect. */
static json_t *checksum(json_t *record)
{
	auto_json json_t *rest = json_copy(record);
	json_object_del(rest, "checksum");
	auto_free char *text = json_dumps(rest, JSON_COMPACT | JSON_SORT_KEYS);
	return text ? json_sprintf("%016jx", (uintmax_t)XXH3_64bits(text, strlen(text))) : NULL;
}

int snapshot_check_name(const char *name, struct error *err)
{
	if (faccessat(host.store.snapshots, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	return error_set(
		err, EEXIST,
		"the name %s is taken; `vmctl rmsnapshot` removes the snapshot that has it", name);
}

json_t *snapshot_origin(struct vm *vm, const struct spec *spec, const char *key)
{
	struct working_set set = vm_working_set(vm);
	json_t *working_set = working_set_to_json(&set);

	return json_pack("{sI ss ss ss* sO so}", "created_ns", (json_int_t)clock_ns(CLOCK_REALTIME),
			 "vm", vm->id, "vm_name", vm->name, "key", key, "spec", spec->json,
			 "working_set", working_set);
}

struct sealing {
	int dir;
	json_t *sizes;
};

/* Inherited RAM may be unsynced. It is sealed already, and a second seal could hide a change. */
static int seal_entry(void *context, const char *name, struct error *err)
{
	const struct sealing *sealing = context;
	struct stat status;

	auto_fd int fd = openat(sealing->dir, name, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_errno(err, "opening its %s", name);
	if (S_ISDIR(status.st_mode))
		return syncfs(fd) < 0 ? error_errno(err, "syncing its %s", name) : 0;
	if (status.st_mode & S_IWUSR && seal_file(fd, name, err) < 0)
		return error_result(err);
	json_object_set_new(sealing->sizes, name, json_integer(status.st_size));
	return fsync(fd) < 0 ? error_errno(err, "syncing its %s", name) : 0;
}

int snapshot_seal(int dir, json_t *origin, struct error *err)
{
	auto_json json_t *record = json_pack("{si s{}}", "version", SNAPSHOT_VERSION, "sizes");
	struct sealing sealing = { dir, json_object_get(record, "sizes") };

	if (tree_for_each(dir, seal_entry, &sealing, err) < 0)
		return error_result(err);
	json_object_update_missing(record, origin);
	json_object_set_new(record, "checksum", checksum(record));
	return json_write_file(dir, FILE_DESCRIPTION, record, true, err);
}

int snapshot_commit(struct staging *staging, const char *name, struct error *err)
{
	if (operation_check(err) < 0)
		return error_result(err);
	if (staging_commit(staging, host.store.snapshots, name, err) < 0) {
		snapshot_check_name(name, err);
		return error_result(err);
	}
	return fsync(host.store.snapshots) < 0 ? error_errno(err, "syncing the store") : 0;
}

void snapshot_close(struct snapshot *snapshot)
{
	close_fd(&snapshot->dir);
	json_decref(take_ptr(snapshot->record));
	spec_free(&snapshot->spec);
}

/* A removal takes the name away first, and does not wait for those who are reading the files. */
static bool is_removed(const struct snapshot *snapshot)
{
	struct stat opened, named;
	return fstat(snapshot->dir, &opened) == 0 &&
	       (fstatat(host.store.snapshots, snapshot->name, &named, 0) < 0
			? errno == ENOENT
			: named.st_ino != opened.st_ino);
}

int snapshot_blame(const struct snapshot *snapshot, struct error *err)
{
	if (is_removed(snapshot))
		return error_set(err, ENOENT, "snapshot %s has just been removed", snapshot->name);
	return error_wrap(err, err->code == EBADMSG ? "snapshot %s is damaged" : "snapshot %s",
			  snapshot->name);
}

static int read_description(struct snapshot *snapshot, struct error *err)
{
	json_t *record = snapshot->record = json_read_file(snapshot->dir, FILE_DESCRIPTION, err);
	if (!record)
		return error_result(err);

	auto_json json_t *expected = checksum(record);
	if (!json_equal(expected, json_object_get(record, "checksum")))
		return error_set(err, EBADMSG, "its " FILE_DESCRIPTION " fails its checksum");

	json_int_t version = json_integer_value(json_object_get(record, "version"));
	if (version != SNAPSHOT_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %lld, and this vmfork reads format %d; upgrade vmfork",
			version, SNAPSHOT_VERSION);
	snapshot->is_stopped = json_is_true(json_object_get(record, "stopped"));
	return spec_parse(&snapshot->spec, json_object_get(record, "spec"), err);
}

int snapshot_open(struct snapshot *snapshot, const char *name, struct error *err)
{
	*snapshot = NO_SNAPSHOT;
	(void)snprintf(snapshot->name, sizeof(snapshot->name), "%s", name);

	snapshot->dir = openat(host.store.snapshots, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (snapshot->dir < 0 && errno == ENOENT)
		return error_set(err, ENOENT, "no such snapshot: %s; `vmctl snapshots` lists them",
				 name);
	if (snapshot->dir < 0)
		return error_errno(err, "snapshot %s", name);
	return read_description(snapshot, err) < 0 ? snapshot_blame(snapshot, err) : 0;
}

int snapshot_open_file(const struct snapshot *snapshot, const char *name, struct error *err)
{
	const json_t *size = json_object_get(json_object_get(snapshot->record, "sizes"), name);
	return seal_open(snapshot->dir, name, (uint64_t)json_integer_value(size), err);
}

static int check_files(const struct snapshot *snapshot, struct error *err)
{
	struct spec_files files = spec_files(&snapshot->spec);
	for (const char *const *file = files.names; *file; file++) {
		auto_fd int fd = snapshot_open_file(snapshot, *file, err);
		if (fd < 0)
			return snapshot_blame(snapshot, err);
	}
	return 0;
}

/* The state file is read here as well as in the VMM, so as to fail before any copying. */
int snapshot_check(const struct snapshot *snapshot, struct frozen *frozen, struct error *err)
{
	if (check_files(snapshot, err) < 0)
		return error_result(err);

	auto_state struct state state = { 0 };
	auto_fd int fd = snapshot_open_file(snapshot, FILE_STATE, err);
	if (fd < 0 || state_read(&state, fd, err) < 0 ||
	    frozen_open(frozen, snapshot->dir, snapshot->spec.memory, err) < 0)
		return snapshot_blame(snapshot, err);
	return take_fd(&fd);
}

static void name_disk(const struct mount *mount, const char *stack, const json_t *own)
{
	struct volume_name name = volume_name(stack, mount->key);
	auto_vm struct vm *holder = volume_holder(name.text, &(unsigned){ 0 });

	mount_set_home(mount->json,
		       !own && !holder && !volume_type(name.text) ? HOME_STACK : HOME_VM);
	for_each_mount (other, i, own)
		if (other.disk && strcmp(other.source, mount->source) == 0) {
			json_mirror(mount->json, other.json, "home");
			json_mirror(mount->json, other.json, "key");
		}
}

json_t *snapshot_mounts_for(const struct snapshot *snapshot, const char *stack, const json_t *own)
{
	json_t *mounts = json_deep_copy(snapshot->spec.mounts);

	for_each_mount (mount, i, mounts)
		if (mount.disk)
			name_disk(&mount, stack, own);
	return mounts;
}

static int copy_files(const struct snapshot *snapshot, struct launch *launch, struct error *err)
{
	struct site from = { snapshot->spec.mounts, "", snapshot->dir, -1 },
		    to = launch_site(launch);

	if (spec_copy_files(&snapshot->spec, snapshot->dir, launch->dir, err) < 0 ||
	    folders_duplicate(&from, &to, err) < 0 || launch_spawn(launch, err) < 0)
		return snapshot_blame(snapshot, err);
	return 0;
}

static int boot_stopped(const struct snapshot *snapshot, struct launch *launch, struct error *err)
{
	if (check_files(snapshot, err) < 0 || copy_files(snapshot, launch, err) < 0 ||
	    launch_empty_ram(launch, RAM_OWN, err) < 0 || launch_boot(launch, err) < 0)
		return error_result(err);
	return launch_start_init(launch, err);
}

int snapshot_restore(const struct snapshot *snapshot, struct launch *launch, enum ram_mode mode,
		     struct error *err)
{
	if (snapshot->is_stopped)
		return boot_stopped(snapshot, launch, err);

	auto_frozen struct frozen frozen = NO_FROZEN;
	auto_fd int state = snapshot_check(snapshot, &frozen, err);
	if (state < 0 || copy_files(snapshot, launch, err) < 0)
		return error_result(err);
	if (launch_frozen_ram(launch, &frozen, mode, err) < 0)
		return snapshot_blame(snapshot, err);

	struct working_set set =
		working_set_from_json(json_object_get(snapshot->record, "working_set"));
	launch_prefetch(launch, &set);
	return launch_restore(launch, state, err) < 0 ? snapshot_blame(snapshot, err) : 0;
}

bool snapshot_made_by(const struct snapshot *snapshot, const char *key)
{
	const char *its_key = json_string_value(json_object_get(snapshot->record, "key"));
	return key && its_key && strcmp(key, its_key) == 0;
}

json_t *snapshot_describe(const struct snapshot *snapshot)
{
	json_t *record = snapshot->record;
	json_int_t created_ns = json_integer_value(json_object_get(record, "created_ns"));

	return json_pack("{ss so sO? sO? si sI sI sb sO? sn}", "name", snapshot->name, "created",
			 json_timestamp((uint64_t)created_ns), "vm", json_object_get(record, "vm"),
			 "vm_name", json_object_get(record, "vm_name"), "cpus",
			 (int)snapshot->spec.cpus, "memory", (json_int_t)snapshot->spec.memory,
			 "disk_size", (json_int_t)snapshot->spec.disks[0].size, "stopped",
			 snapshot->is_stopped, "reference", json_object_get(record, "reference"),
			 "error");
}
