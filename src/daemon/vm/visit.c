#include "daemon/vm/visit.h"

/* A guest that is shutting down can still run commands. */
static bool is_open(const struct vm *vm)
{
	return !vm_state_is_passing(vm->state) || vm->state == VM_STOPPING;
}

static int enter(struct visit *visit, struct vm *vm, int cancel, struct error *err)
{
	hold(&vm->lock);
	while (!is_open(vm))
		if (waiters_wait(&vm->waiters, &vm->lock, WAIT_UNLESS(cancel), err) < 0)
			return error_result(err);
	vm->visitors++;
	*visit = (struct visit){ vm_ref(vm),
				 -1,
				 vm->steady,
				 vm->run.greeting,
				 spec_share(&vm->spec),
				 vm->vmm_serial,
				 vm->run.vmm.pid };
	return 0;
}

static bool is_unchanged(const struct visit *visit)
{
	hold(&visit->vm->lock);
	return is_open(visit->vm) && visit->vm->vmm_serial == visit->vmm_serial;
}

/* A rollback may swap the VM's directory meanwhile, and then the connection is to its new VMM. */
int visit_begin(struct visit *visit, struct vm *vm, int cancel, struct error *err)
{
	for (;; visit_end(visit)) {
		if (enter(visit, vm, cancel, err) < 0)
			return error_result(err);
		if (!vm_state_is_live(visit->state))
			return 0;
		visit->vmm = vm_connect(vm, err);
		if (is_unchanged(visit))
			return MIN(visit->vmm, 0);
	}
}

void visit_end(struct visit *visit)
{
	auto_vm struct vm *vm = take_ptr(visit->vm);
	if (!vm)
		return;
	close_fd(&visit->vmm);
	spec_free(&visit->spec);

	hold(&vm->lock);
	if (--vm->visitors == 0 && vm->state == VM_HIBERNATING)
		waiters_wake(&vm->waiters);
}
