/* Replaces a shared folder's server that has been killed, for which the guest is waiting. */
#include "daemon/vm/visit.h"
#include "daemon/vm/volumes.h"
#include "daemon/watch/watchers.h"

#define INTERVAL_NS (2 * NS_PER_S)

static void run(struct vm *vm)
{
	struct error err;
	auto_visit struct visit visit = NO_VISIT;
	if (visit_begin(&visit, vm, -1, &err) < 0 || visit.vmm < 0)
		return;

	char stack[NAME_SIZE];
	pthread_mutex_lock(&vm->lock);
	copy_text(stack, vm->member.stack);
	pthread_mutex_unlock(&vm->lock);

	auto_fd int dir = vm_open_dir(vm, &err);
	struct site site = { visit.spec.mounts, stack, dir, -1 };
	bool failed = dir >= 0 && folders_serve(&site, dir, visit.vmm, false, &err) < 0;
	if (failed && err.code != EHOSTDOWN)
		vm_log(vm, "%s", err.message);
	job_schedule(vm, JOB_FOLDERS, now_ns() + (failed ? 10 : 1) * INTERVAL_NS);
}

static void changed(struct vm *vm)
{
	if (vm->state == VM_RUNNING && mounts_have_folders(vm->spec.mounts))
		job_schedule(vm, JOB_FOLDERS, now_ns() + INTERVAL_NS);
}

const struct watcher folder_watcher = { run, changed };
