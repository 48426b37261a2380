#include "daemon/ops/remount.h"

#include "daemon/host/vmm_client.h"
#include "daemon/ops/run_mounts.h"
#include "daemon/vm/agent_boot.h"

/* The guest's side of a mount stays as it is. */
static bool can_replace(const struct mount *old, const struct mount *new)
{
	return (new->type == MOUNT_TEXT ? old->type == MOUNT_TEXT : mount_is_folder(old)) &&
	       !old->entry[0] == !new->entry[0] && old->read_only == new->read_only &&
	       old->overlay == new->overlay;
}

static int put_mount(json_t *mounts, const struct mount *new, struct error *err)
{
	for_each_mount (old, i, mounts) {
		if (strcmp(old.path, new->path) != 0)
			continue;
		if (!can_replace(&old, new))
			return error_set(
				err, EINVAL,
				"the mount on %s must be of the same kind as its source's, "
				"and read-only if that is",
				new->path);
		return json_array_set(mounts, i, new->json);
	}
	if (json_array_size(mounts) == MAX_MOUNTS)
		return error_set(err, EINVAL, "a VM can have at most %d mounts", MAX_MOUNTS);
	return json_array_append(mounts, new->json);
}

int remount_spec(struct remounts *remounts, struct spec *spec, const struct run_files *files,
		 struct error *err)
{
	if (!json_array_size(files->mounts))
		return 0;
	if (!spec->agent)
		return error_set(err, EINVAL, "mounts cannot be given to a VM with no agent");
	for_each_mount (mount, i, files->mounts)
		if (mount.type != MOUNT_BIND && mount.type != MOUNT_TEXT)
			return error_set(err, EINVAL,
					 "a clone cannot be given the %s on %s, only a host's "
					 "folder or file",
					 mount_type_name(mount.type), mount.path);

	auto_run_mounts struct run_mounts given = NO_RUN_MOUNTS;
	auto_json json_t *json = json_copy(spec->json);
	json_t *mounts = json_copy(spec->mounts) ?: json_array();
	json_object_set_new(json, "mounts", mounts);
	*remounts = (struct remounts){ true, json_array_size(mounts) };
	if (run_mounts_begin(&given, &(struct run_options){ .files = *files }, NULL, err) < 0)
		return error_result(err);
	for_each_mount (mount, i, given.list)
		if (put_mount(mounts, &mount, err) < 0)
			return error_result(err);
	return spec_replace(spec, json, err);
}

int remount_guest(struct launch *launch, struct error *err)
{
	if (!launch->remounts.has_any)
		return 0;

	struct site site = launch_site(launch);
	size_t inherited = launch->remounts.inherited;
	if (vmm_do(launch->vmm, VMM_RESUME, NULL, err) < 0 ||
	    agent_renew_folders(launch->vmm, &launch->spec, inherited, err) < 0 ||
	    folders_serve(&site, launch->dir, launch->vmm, false, err) < 0)
		return error_result(err);
	for_each_mount (mount, i, launch->spec.mounts)
		if ((i >= inherited || mount.type == MOUNT_TEXT) &&
		    agent_mount(launch->vmm, &mount, i, false, err) < 0)
			return error_result(err);
	return 0;
}
