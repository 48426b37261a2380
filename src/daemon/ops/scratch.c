#include "daemon/ops/scratch.h"

#include <poll.h>
#include <sys/stat.h>

#include "daemon/host/spec_edit.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/volumes.h"
#include "service/allocated.h"
#include "store/file_copy.h"

#define LINGER_POLL_MS 100

void scratch_drop(struct launch *launch)
{
	launch_drop(launch);
	vm_unref(&launch->vm);
}

/* Takes `changes`. */
static int begin(struct launch *launch, const char *name, const struct spec *like, json_t *changes,
		 struct error *err)
{
	auto_json json_t *settings = json_pack("{ss sn sn sn si}", "network", "none", "ports",
					       "allow", "read_only", "allow_fork", 0);
	struct vm *vm = launch->vm = vm_new(name, NULL);

	json_object_update_new(settings, changes);
	if (spec_edit(&vm->spec, like->json, settings, err) < 0 || host_check(&vm->spec, err) < 0)
		return error_result(err);
	return launch_init(launch, vm, &vm->spec, false, err);
}

static int boot(struct launch *launch, struct error *err)
{
	if (launch_spawn(launch, err) < 0 || launch_empty_ram(launch, RAM_BORROWED, err) < 0)
		return error_result(err);
	return launch_boot(launch, err);
}

static int scratch_boot(struct launch *launch, const struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0 || begin(launch, vm->name, &vm->spec, json_object(), err) < 0)
		return error_result(err);

	struct site site = vm_site(vm, dir);
	launch->visited = &site;
	int result = spec_copy_files(&vm->spec, dir, launch->dir, err) ?: boot(launch, err);
	launch->visited = NULL;
	return result;
}

int op_reach_files(struct vm *vm, struct launch *scratch, int *vmm, struct error *err)
{
	if (lifecycle_need_whole(vm, err) < 0)
		return error_result(err);
	if (!vm->spec.agent)
		return error_set(err, EBUSY, "it has no agent");
	if (vm_has_ended(vm) ? scratch_boot(scratch, vm, err) < 0 : hibernate_wake(vm, err) < 0)
		return error_result(err);
	if (vm_is_live(vm) && vm->state != VM_RUNNING)
		return error_set(err, EBUSY, "it is paused; use `vmctl resume`");
	*vmm = scratch->vm ? vmm_connect(scratch->dir, err) : vm_connect(vm, err);
	return MIN(*vmm, 0);
}

static void *linger(void *argument)
{
	struct error ignored;
	struct launch *launch = argument;
	struct vmm_reply reply;

	while (vmm_do(launch->vmm, VMM_STATUS, &reply, &ignored) == 0 && reply.clients > 0)
		poll(NULL, 0, LINGER_POLL_MS);
	scratch_drop(launch);
	free(launch);
	return NULL;
}

int scratch_linger(struct launch *launch, struct error *err)
{
	struct launch *moved = allocated(malloc(sizeof(*moved)));

	*moved = *launch;
	if (thread_start(linger, moved, err) < 0) {
		free(moved);
		return error_result(err);
	}
	*launch = NO_LAUNCH;
	return 0;
}

/* The disk began as a root, so it boots as one. A folder that is mounted over a directory gets its
 * files. */
int scratch_unpack_volume(const struct launch *owner, const struct mount *volume, int disk,
			  struct error *err)
{
	auto_scratch struct launch launch = NO_LAUNCH;
	json_t *mount = json_copy(volume->json);

	json_object_set_new(mount, "path", json_sprintf(AGENT_VOLUME_HOMES "/%s", volume->source));
	json_object_del(mount, "read_only");
	json_object_del(mount, "no_copy");
	json_t *changes =
		json_pack("{sI s[] s[o] sn sn}", "disk_size", (json_int_t)lseek(disk, 0, SEEK_END),
			  "disks", "mounts", mount, "sysctls", "workdir");
	if (begin(&launch, NULL, &owner->spec, changes, err) < 0)
		return error_result(err);

	copy_text(launch.vm->member.stack, owner->vm->member.stack);
	launch.pending = owner->pending;
	auto_fd int root = file_duplicate(disk, launch.dir, FILE_DISK, err);
	if (root < 0 || spec_link_constant_files(&launch.spec, owner->dir, launch.dir, err) < 0 ||
	    boot(&launch, err) < 0)
		return error_wrap(err, "turning the volume %s into a folder", volume->source);
	return syncfs(launch.pending) < 0 ? error_errno(err, "syncing the store") : 0;
}
