#include "daemon/ops/lifecycle.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/io.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/launch.h"
#include "daemon/vm/change.h"
#include "daemon/vm/describe.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/network.h"
#include "daemon/vm/volumes.h"

struct vm *lifecycle_acquire(struct vm *vm, struct error *err)
{
	auto_acquired struct vm *acquired = vm_acquire(vm, NULL, err);
	if (!acquired)
		return NULL;
	lifecycle_handle_exit(vm);
	if (vm->state != VM_REMOVED)
		return take_ptr(acquired);
	error_format(err, ENOENT, "no such VM: %s has stopped, and was removed", vm->name);
	return NULL;
}

int lifecycle_need_started(const struct vm *vm, enum vm_state state, const char *verb,
			   struct error *err)
{
	if (!vm_state_has_ended(state))
		return 0;
	return error_set(err, EBUSY, "cannot %s %s: it %s %s; `vmctl start` boots it again", verb,
			 vm->name, state == VM_FAILED ? "has" : "is", vm_state_name(state));
}

int lifecycle_need_whole(const struct vm *vm, struct error *err)
{
	return vm->spec.json ? 0
			     : error_set(err, EBADMSG, "%s; it can only be removed", vm->run.error);
}

int lifecycle_pause(struct vm *vm, struct error *err)
{
	if (vm_is_hibernated(vm))
		return error_set(err, EBUSY, "it is hibernated; `vmctl wake` runs it");
	auto_fd int vmm = vm_connect(vm, err);
	if (vmm < 0 || vmm_do(vmm, VMM_PAUSE, NULL, err) < 0)
		return error_result(err);
	vm_transition(vm, VM_PAUSED);
	return 0;
}

int lifecycle_run_guest(struct vm *vm, struct error *err)
{
	auto_fd int vmm = vm_connect(vm, err), stream = -1;
	if (vmm < 0 || identity_begin(vm, vm->run.greeting, vmm, &stream, err) < 0 ||
	    identity_admit(vmm, &stream, err) < 0 || identity_finish(vmm, &stream, err) < 0)
		return error_result(err);

	struct vm_run run = vm->run;
	run.greeting = GREETING_NONE;
	vm_set_run(vm, run);
	return 0;
}

int lifecycle_resume(struct vm *vm, struct error *err)
{
	if (vm->run.greeting && !vm_state_is_passing(vm->state))
		vm_transition(vm, VM_STARTING);
	int result = lifecycle_run_guest(vm, err);
	if (result == 0 || vm_state_is_passing(vm->state))
		vm_transition(vm, VM_RUNNING);
	return result;
}

static void kill_vmm(const struct vm *vm)
{
	process_kill(&vm->run.vmm);
	if (vm->run.vmm.pidfd >= 0)
		wait_for(vm->run.vmm.pidfd, POLLIN, NO_DEADLINE);
}

void lifecycle_handle_exit(struct vm *vm)
{
	if (!vm_is_live(vm) || !process_has_exited(&vm->run.vmm))
		return;
	vm_transition(vm, VM_STOPPING);
	lifecycle_end(vm);
}

void lifecycle_end(struct vm *vm)
{
	struct error err;
	struct vm_run run = vm->run;
	auto_fd int dir = vm_open_dir(vm, &err);

	kill_vmm(vm);
	run.vmm = vm_take_vmm(vm);
	enum vm_state state = launch_read_exit(&run, dir);
	vm_remove_ram(dir);
	vm_set_becomes_own(vm, dir, false);
	(void)unlinkat(dir, FILE_CONTROL, 0);
	network_disconnect(vm);
	vm_set_run(vm, run);
	vm_transition(vm, state);

	if (state == VM_FAILED)
		vm_log(vm, "failed: %s", run.error);
	if (!vm->auto_remove)
		return;
	registry_remember(vm_describe(vm));
	if (lifecycle_remove(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
}

int lifecycle_remove(struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0 && err->code != ENOENT)
		return error_wrap(err, "cannot remove %s", vm->name);

	/* A store that is too full for the mark must still let a VM be removed. */
	vm_transition(vm, VM_REMOVING);
	(void)mknodat(dir, FILE_DOOMED, S_IFREG | 0600, 0);
	kill_vmm(vm);

	if (dir >= 0 && (volumes_keep(vm, dir, err) < 0 ||
			 store_remove(&host.store, host.store.vms, vm->id, err) < 0)) {
		(void)unlinkat(dir, FILE_DOOMED, 0);
		vm_transition(vm, vm->steady);
		lifecycle_handle_exit(vm);
		return error_wrap(err, "cannot remove %s", vm->name);
	}
	struct process vmm = vm_take_vmm(vm);
	jail_reap(&vmm);
	registry_remove(vm);
	return 0;
}
