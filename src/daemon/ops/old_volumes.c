#include "daemon/ops/old_volumes.h"

#include <sys/stat.h>

#include "daemon/vm/volumes.h"
#include "image/disk.h"
#include "store/file_copy.h"
#include "wire/agent_protocol.h"

struct stack {
	const char *name;
	int dir;
};

/* A second service's volume of the same name gets that service's name too. */
static int add_volume(int disk, const struct stack *stack, const char *service, const char *name,
		      int pending, struct error *err)
{
	char key[NAME_SIZE];
	struct volume_name volume = volume_name(stack->name, name);
	auto_vm struct vm *holder = volume_holder(volume.text, &(unsigned){ 0 });

	if (holder || volume_type(volume.text)) {
		(void)snprintf(key, sizeof(key), "%.31s-%.31s", name, service);
		volume = volume_name(stack->name, key);
		daemon_log("the volume %s of %s's service %s is now named %s", name, stack->name,
			   service, key);
	}
	auto_fd int copy = file_duplicate(disk, pending, volume.text, err);
	return copy < 0 ? copy : fsync(copy) < 0 ? error_errno(err, "syncing it") : 0;
}

static int move_in(void *pending, const char *name, struct error *err)
{
	return renameat(*(int *)pending, name, host.store.volumes, name) < 0
		       ? error_errno(err, "renaming %s", name)
		       : 0;
}

static int migrate_service(void *context, const char *service, struct error *err)
{
	const struct stack *stack = context;
	auto_staging struct staging pending = NO_STAGING;
	auto_fd int disk = openat(stack->dir, service, O_RDWR | O_CLOEXEC);
	auto_free char *names = disk < 0 ? NULL : image_disk_list(disk, AGENT_VOLUME_HOMES, err);
	if (!names || staging_create(&pending, &host.store, err) < 0)
		return disk < 0 ? error_errno(err, "opening %s", service) : error_result(err);

	size_t count = 0;
	for (char *name, *rest = names; (name = strsep(&rest, "\n")) && count < MAX_MOUNTS;)
		if (name_is_valid(name) && ++count &&
		    add_volume(disk, stack, service, name, pending.dir, err) < 0)
			return error_result(err);
	if ((!count && add_volume(disk, stack, service, service, pending.dir, err) < 0) ||
	    tree_for_each(pending.dir, move_in, &pending.dir, err) < 0)
		return error_result(err);
	if (fsync(host.store.volumes) < 0 || unlinkat(stack->dir, service, 0) < 0)
		return error_errno(err, "removing %s", service);
	return 0;
}

static int migrate_stack(void *unused, const char *name, struct error *err)
{
	(void)unused;
	auto_fd int dir = name_is_valid(name) ? openat(host.store.volumes, name,
						       O_RDONLY | O_DIRECTORY | O_CLOEXEC)
					      : -1;
	if (dir < 0)
		return 0;
	if (tree_for_each(dir, migrate_service, &(struct stack){ name, dir }, err) < 0)
		daemon_log("cannot migrate the volumes of %s: %s", name, err->message);
	(void)unlinkat(host.store.volumes, name, AT_REMOVEDIR);
	return 0;
}

void old_volumes_migrate(void)
{
	struct error ignored;
	tree_for_each(host.store.volumes, migrate_stack, NULL, &ignored);
}
