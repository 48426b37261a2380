#include "daemon/vm/volumes.h"

#include <fcntl.h>
#include <sys/stat.h>

struct kept_path {
	char text[2 * NAME_SIZE];
};

static struct kept_path kept_path(const struct vm *vm)
{
	struct kept_path path;
	(void)snprintf(path.text, sizeof(path.text), "%s/%s", vm->member.stack, vm->member.service);
	return path;
}

static bool has_volumes(const struct vm *vm)
{
	return vm->member.stack[0] && vm->spec.volume_disk;
}

int volumes_keep(const struct vm *vm, struct error *err)
{
	int volumes = vm->daemon->store.volumes;
	if (!has_volumes(vm))
		return 0;
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0)
		return dir;

	/* It is missing if an earlier removal got this far. */
	const char *name = disk_name(vm->spec.volume_disk);
	if (faccessat(dir, name, F_OK, 0) < 0)
		return 0;
	if ((mkdirat(volumes, vm->member.stack, 0700) < 0 && errno != EEXIST) ||
	    renameat(dir, name, volumes, kept_path(vm).text) < 0)
		return error_errno(err, "keeping its volumes");

	auto_fd int stack = openat(volumes, vm->member.stack, O_RDONLY | O_CLOEXEC);
	return fsync(stack) < 0 || fsync(volumes) < 0 ? error_errno(err, "keeping its volumes") : 0;
}

int volumes_lend(const struct vm *vm, int dir, const char *name, struct error *err)
{
	if (linkat(vm->daemon->store.volumes, kept_path(vm).text, dir, name, 0) == 0)
		return true;
	return errno == ENOENT ? false : error_errno(err, "taking up its volumes");
}

void volumes_forget(const struct vm *vm)
{
	const struct store *store = &vm->daemon->store;
	if (has_volumes(vm) && fsync(store->vms) == 0)
		(void)unlinkat(store->volumes, kept_path(vm).text, 0);
}

static int refuse_any(void *context, const char *name, struct error *err)
{
	(void)context;
	return error_set(err, EEXIST, "%s", name);
}

bool volumes_are_kept(const struct store *store, const char *stack)
{
	struct error found;
	auto_fd int dir = openat(store->volumes, stack, O_RDONLY | O_CLOEXEC);
	return dir >= 0 && store_for_each(dir, refuse_any, NULL, &found) < 0;
}

int volumes_remove(const struct store *store, const char *stack, struct error *err)
{
	int result = store_remove(store, store->volumes, stack, err);
	return result == -ENOENT ? 0 : result;
}

struct removal {
	const struct store *store;
	json_t *removed;
};

static int remove_if_kept(void *context, const char *stack, struct error *err)
{
	const struct removal *removal = context;
	if (!volumes_are_kept(removal->store, stack))
		return 0;
	json_array_append_new(removal->removed, json_printable(stack));
	return volumes_remove(removal->store, stack, err);
}

int volumes_remove_all(const struct store *store, json_t *removed, struct error *err)
{
	return store_for_each(store->volumes, remove_if_kept, &(struct removal){ store, removed },
			      err);
}
