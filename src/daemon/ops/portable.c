#include "daemon/ops/portable.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/host/spec_edit.h"
#include "store/file_copy.h"

json_t *portable_origin(json_t *from)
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

static int drop_privileges(struct spec *spec, json_t *origin, struct error *err)
{
	static const char *const keys[] = { "allow", "ports",  "allow_fork",
					    "netns", "cgroup", LIMIT_SETTINGS };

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

void arrival_drop(struct arrival *arrival)
{
	json_decref(take_ptr(arrival->origin));
	spec_free(&arrival->spec);
	staging_drop(&arrival->staging);
}

int arrival_begin(struct arrival *arrival, json_t *described, struct error *err)
{
	arrival->origin = portable_origin(described);
	if (!arrival->origin)
		return error_set(err, EBADMSG, "it is damaged: its description is invalid");
	arrival->has_ram = !json_object_get(arrival->origin, "stopped");
	return drop_privileges(&arrival->spec, arrival->origin, err)
		       ?: staging_create(&arrival->staging, &host.store, err);
}

int arrival_seal(struct arrival *arrival, struct error *err)
{
	int dir = arrival->staging.dir;

	if ((arrival->has_ram &&
	     (try_state(&arrival->spec, dir, err) < 0 || frozen_make(dir, false, err) < 0)) ||
	    make_empty_folders(&arrival->spec, dir, err) < 0)
		return error_result(err);
	return snapshot_seal(dir, arrival->origin, err);
}
