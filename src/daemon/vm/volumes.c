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

bool volumes_are_named(const struct vm *vm)
{
	return vm->member.stack[0] && vm->spec.volume_disk;
}

int volumes_keep(const struct vm *vm, int dir, struct error *err)
{
	int volumes = host.store.volumes;
	if (!volumes_are_named(vm))
		return 0;

	/* It is missing if an earlier removal got this far. */
	const char *name = disk_name(vm->spec.volume_disk);
	if (faccessat(dir, name, F_OK, 0) < 0 && errno == ENOENT)
		return 0;
	if ((mkdirat(volumes, vm->member.stack, 0700) < 0 && errno != EEXIST) ||
	    renameat(dir, name, volumes, kept_path(vm).text) < 0)
		return error_errno(err, "keeping its volumes");

	auto_fd int stack = openat(volumes, vm->member.stack, O_RDONLY | O_CLOEXEC);
	return fsync(stack) < 0 || fsync(volumes) < 0 ? error_errno(err, "keeping its volumes") : 0;
}

int volumes_lend(const struct vm *vm, int dir, const char *name, struct error *err)
{
	if (linkat(host.store.volumes, kept_path(vm).text, dir, name, 0) == 0)
		return true;
	return errno == ENOENT ? false : error_errno(err, "taking up its volumes");
}

void volumes_forget(const struct vm *vm)
{
	if (volumes_are_named(vm) && fsync(host.store.vms) == 0)
		(void)unlinkat(host.store.volumes, kept_path(vm).text, 0);
}

static int refuse_any(void *context, const char *name, struct error *err)
{
	(void)context;
	return error_set(err, EEXIST, "%s", name);
}

bool volumes_are_kept(const char *stack)
{
	struct error found;
	auto_fd int dir = openat(host.store.volumes, stack, O_RDONLY | O_CLOEXEC);
	return dir >= 0 && store_for_each(dir, refuse_any, NULL, &found) < 0;
}

int volumes_remove(const char *stack, struct error *err)
{
	int result = store_remove(&host.store, host.store.volumes, stack, err);
	return result == -ENOENT ? 0 : result;
}

static int remove_if_kept(void *removed, const char *stack, struct error *err)
{
	if (!volumes_are_kept(stack))
		return 0;
	json_array_append_new(removed, json_printable(stack));
	return volumes_remove(stack, err);
}

int volumes_remove_all(json_t *removed, struct error *err)
{
	return store_for_each(host.store.volumes, remove_if_kept, removed, err);
}
