#include "daemon/vm/change.h"

#include <sys/stat.h>

#include "daemon/vm/events.h"
#include "daemon/vm/job.h"
#include "daemon/vm/record.h"

/*
 * A damaged record is left as it is. A VM that is to be removed when it ends stays recorded as
 * live, so that the next daemon removes it if this one cannot.
 */
static bool needs_record(const struct vm *vm, enum vm_state to)
{
	return to < VM_NEW && to != vm->recorded && vm->spec.json &&
	       !(vm->auto_remove && vm_state_has_ended(to));
}

static void emit(const struct vm *vm, enum vm_state before, enum vm_state to)
{
	bool is_new = before == VM_NEW;
	const char *name = vm_state_name(to);

	if (vm_state_is_passing(to) || (is_new && to == VM_REMOVED))
		return;
	if (is_new)
		events_add(vm, "created", vm->snapshot, -1);
	if (is_new || strcmp(name, vm_state_name(before)) != 0)
		events_add(vm, name, NULL, vm_state_has_ended(to) ? vm->run.exit_code : -1);
}

void vm_transition(struct vm *vm, enum vm_state to)
{
	struct error err;

	if (!vm_state_allows(vm->state, vm->steady, to)) {
		vm_log(vm, "cannot go from %s to %s", vm_state_name(vm->state), vm_state_name(to));
		abort();
	}
	/* A failure undoes nothing: a new daemon asks the VMM before it trusts a record. */
	if (needs_record(vm, to) && record_save(vm, to, &err) < 0)
		vm_log(vm, "%s", err.message);

	enum vm_state before = vm->steady;
	pthread_mutex_lock(&vm->lock);
	vm->state = to;
	if (to < VM_NEW)
		vm->steady = to;
	else if (to == VM_REMOVED && !vm_has_ended(vm))
		vm->steady = VM_STOPPED;
	/* Its RAM has gone, and its next start makes a new file. */
	if (vm_state_has_ended(to))
		vm->run.ram = RAM_OWN;
	waiters_wake(&vm->waiters);
	pthread_mutex_unlock(&vm->lock);

	emit(vm, before, to);
	jobs_notify(vm);
}

void vm_set_run(struct vm *vm, struct vm_run run)
{
	bool is_other_vmm = run.vmm.pidfd != vm->run.vmm.pidfd;

	if (is_other_vmm || run.greeting != vm->run.greeting ||
	    run.stop_requested != vm->run.stop_requested)
		vm->recorded = VM_NEW;
	jobs_watch_vmm(vm, run.vmm.pidfd);

	hold(&vm->lock);
	vm->run = run;
	vm->vmm_serial += is_other_vmm;
}

struct process vm_take_vmm(struct vm *vm)
{
	struct vm_run run = vm->run;
	struct process vmm = run.vmm;

	run.vmm = NO_PROCESS;
	vm_set_run(vm, run);
	return vmm;
}

void vm_set_spec(struct vm *vm, const struct spec *spec)
{
	struct spec previous = vm->spec;

	vm->recorded = VM_NEW;
	hold(&vm->lock);
	vm->spec = spec_share(spec);
	spec_free(&previous);
}

void vm_set_restarts(struct vm *vm, struct restarts restarts)
{
	if (restarts.count != vm->restarts.count)
		vm->recorded = VM_NEW;
	hold(&vm->lock);
	vm->restarts = restarts;
}

/* If the store is too full for the mark, only a daemon that restarts leaves the VM a borrower. */
void vm_set_becomes_own(struct vm *vm, int dir, bool becomes_own)
{
	if (becomes_own)
		(void)mknodat(dir, FILE_BECOMES_OWN, S_IFREG | 0600, 0);
	else if (vm->becomes_own)
		(void)unlinkat(dir, FILE_BECOMES_OWN, 0);
	hold(&vm->lock);
	vm->becomes_own = becomes_own;
}
