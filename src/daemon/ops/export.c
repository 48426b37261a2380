/* Writes a snapshot to one file, with flat RAM, and makes a snapshot from such a file. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/peer_output.h"
#include "daemon/host/spec_edit.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/snapshot.h"
#include "snapshot/state.h"
#include "store/archive.h"
#include "store/file_copy.h"

/* What travels of a snapshot's description, or NULL if `from` lacks any of it. */
static json_t *portable_origin(json_t *from)
{
	json_int_t created_ns;
	const char *vm, *vm_name;
	json_t *spec, *working_set;

	if (json_unpack(from, "{sI ss ss so so}", "created_ns", &created_ns, "vm", &vm, "vm_name",
			&vm_name, "spec", &spec, "working_set", &working_set) < 0)
		return NULL;
	return json_pack("{sI ss ss sO sO so*}", "created_ns", created_ns, "vm", vm, "vm_name",
			 vm_name, "spec", spec, "working_set", working_set, "stopped",
			 json_is_true(json_object_get(from, "stopped")) ? json_true() : NULL);
}

static int add_ram(struct archive *archive, const struct frozen *frozen, struct error *err)
{
	if (frozen->map.count == 0)
		return archive_add(archive, frozen->base, err);

	auto_staging struct staging staging = NO_STAGING;
	if (staging_create(&staging, &host.store, err) < 0)
		return error_result(err);
	auto_fd int flat = file_create_scattered(staging.dir, FILE_RAM, frozen->size, err);
	if (flat < 0 || frozen_flatten(frozen, flat, NULL, err) < 0)
		return error_result(err);
	return archive_add(archive, flat, err);
}

static int export(const struct snapshot *snapshot, int fd, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_frozen struct frozen frozen = NO_FROZEN;
	auto_json json_t *origin = portable_origin(snapshot->record);
	auto_free char *text = json_dumps(origin, JSON_COMPACT);
	if (!text)
		return error_set(err, EBADMSG, "its description is incomplete");

	bool has_ram = !snapshot->is_stopped;
	auto_fd int state = has_ram ? snapshot_check(snapshot, &frozen, err) : -1;
	if ((has_ram && state < 0) || archive_create(&archive, fd, cancel_fd, text, err) < 0 ||
	    (has_ram &&
	     (archive_add(&archive, state, err) < 0 || add_ram(&archive, &frozen, err) < 0)))
		return error_result(err);
	if (mounts_have_folders(snapshot->spec.mounts))
		operation_warn("the export has none of the files of its shared folders");

	struct spec_files files = spec_files(&snapshot->spec);
	for (const char *const *name = files.names; *name; name++) {
		auto_fd int file = snapshot_open_file(snapshot, *name, err);
		if (file < 0)
			return snapshot_blame(snapshot, err);
		if (archive_add(&archive, file, err) < 0)
			return error_result(err);
	}
	return archive_end(&archive, err);
}

int op_export(const struct snapshot_options *options, uint64_t *size, struct error *err)
{
	const char *name = options->name, *path = options->path;
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_peer_output struct peer_output output = NO_PEER_OUTPUT;

	if (snapshot_open(&snapshot, name, err) < 0)
		return error_result(err);
	if (peer_output_open(&output, options->peer, path, err) < 0 ||
	    export(&snapshot, output.fd, err) < 0 || peer_output_commit(&output, err) < 0)
		return error_wrap(err, "cannot export %s to %s", name, path);
	*size = (uint64_t)lseek(output.fd, 0, SEEK_END);
	return 0;
}

static int extract(struct archive *archive, const struct spec *spec, const struct staging *staging,
		   bool has_ram, struct error *err)
{
	const struct store *store = staging->store;
	if (has_ram && (archive_extract(archive, store, staging->dir, FILE_STATE, 0, STATE_MAX_SIZE,
					err) < 0 ||
			archive_extract(archive, store, staging->dir, FILE_RAM, spec->memory,
					spec->memory, err) < 0))
		return error_result(err);

	struct spec_files files = spec_files(spec);
	for (size_t i = 0; files.names[i]; i++) {
		uint64_t size = files.sizes[i];
		if (archive_extract(archive, store, staging->dir, files.names[i], size,
				    size ? size : VM_MAX_BOOT_FILE, err) < 0)
			return error_result(err);
	}
	return archive_check_end(archive, err);
}

/* Only a VMM can tell whether this host can run a state. It loads it, and never runs the guest. */
static int try_state(const struct spec *spec, int dir, struct error *err)
{
	auto_vm struct vm *vm = vm_new(NULL, NULL);
	auto_launch struct launch launch = NO_LAUNCH;
	if (launch_init(&launch, vm, spec, false, err) < 0)
		return error_result(err);
	launch.spec.has_network = false;
	launch.spec.mounts = NULL;

	for (size_t i = 0; i < VM_MAX_DISKS; i++) {
		auto_fd int disk = file_create(launch.dir, disk_name(i), spec->disks[i].size, err);
		if (disk < 0)
			return disk;
	}
	if (launch_spawn(&launch, err) < 0 || launch_empty_ram(&launch, RAM_BORROWED, err) < 0)
		return error_result(err);
	auto_fd int state = openat(dir, FILE_STATE, O_RDONLY | O_CLOEXEC);
	if (state < 0)
		return error_errno(err, "opening its state file");
	return launch_restore(&launch, state, err);
}

/* What the file's author would have the guest allowed to do on this host is not for them to say. */
static int drop_privileges(struct spec *spec, json_t *origin, struct error *err)
{
	static const char *const keys[] = { "allow", "ports", "allow_fork", LIMIT_SETTINGS };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_object_del(json_object_get(origin, "spec"), keys[i]);

	auto_spec struct spec given = { 0 };
	if (spec_parse(&given, json_object_get(origin, "spec"), err) < 0 ||
	    spec_with_mounts(spec, &given, mounts_for_import(given.mounts), err) < 0)
		return error_result(err);
	return json_object_set(origin, "spec", spec->json);
}

/* The guest has them mounted, and would wait for ever for a server. */
static int make_empty_folders(const struct spec *spec, int dir, struct error *err)
{
	for_each_mount (mount, i, spec->mounts) {
		if (!mount_is_folder(&mount))
			continue;
		struct peer user = mount_user(&mount);
		auto_fd int folder = folder_create(dir, mount_volume(&mount, "").text, &user, err);
		if (folder < 0)
			return folder;
		if (mount.entry[0] && (mknodat(folder, mount.entry, S_IFREG | 0600, 0) < 0 ||
				       fchownat(folder, mount.entry, user.uid, user.gid, 0) < 0))
			return error_errno(err, "making an empty file for %s", mount.path);
		error_format(err, 0, "the shared folder at %s is dropped, and is empty",
			     mount.path);
		operation_warn(err->message);
	}
	return 0;
}

static int import(int fd, const struct snapshot_options *options, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_free char *text = archive_open(&archive, fd, cancel_fd, err);
	if (!text)
		return error_result(err);

	auto_json json_t *described = json_loads(text, 0, NULL);
	auto_json json_t *origin = portable_origin(described);
	if (!origin)
		return error_set(err, EBADMSG, "it is damaged: its description is invalid");

	bool has_ram = !json_object_get(origin, "stopped");
	auto_spec struct spec spec = { 0 };
	auto_staging struct staging staging = NO_STAGING;
	if (drop_privileges(&spec, origin, err) < 0 ||
	    staging_create(&staging, &host.store, err) < 0 ||
	    extract(&archive, &spec, &staging, has_ram, err) < 0 ||
	    (has_ram &&
	     (try_state(&spec, staging.dir, err) < 0 || frozen_make(staging.dir, false, err) < 0)))
		return error_result(err);

	if (options->key)
		json_object_set_new(origin, "key", json_string(options->key));
	if (make_empty_folders(&spec, staging.dir, err) < 0 ||
	    snapshot_seal(staging.dir, origin, err) < 0)
		return error_result(err);
	return snapshot_commit(&staging, options->name, err);
}

int op_import(const struct snapshot_options *options, struct error *err)
{
	if (snapshot_check_name(options->name, err) < 0)
		return error_result(err);
	auto_fd int fd = peer_open(options->peer, options->path, "export", err);
	if (fd < 0)
		return fd;
	return import(fd, options, err) < 0 ? error_wrap(err, "cannot import %s", options->path)
					    : 0;
}
