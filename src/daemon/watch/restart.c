/* Boots a VM again after it has ended, if its restart policy says so. */
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "daemon/watch/watchers.h"

/* As in Docker, the delay doubles until a run has lasted. */
#define FIRST_DELAY_NS (100 * NS_PER_MS)
#define MAX_DELAY_NS (60 * NS_PER_S)
#define LASTING_RUN_NS (10 * NS_PER_S)

static bool is_wanted(const struct vm *vm)
{
	const struct restart_policy *policy = &vm->spec.restart;
	bool has_failed = vm->state == VM_FAILED || vm->run.exit_code > 0;

	if (!vm_state_has_ended(vm->state) || vm->run.stop_requested || vm->auto_remove)
		return false;
	return policy->always || (policy->on_failure && has_failed &&
				  (!policy->limit || vm->restarts.count < policy->limit));
}

/* A VM counts as restarting until it runs, so `due` stays set while it starts. */
static void changed(struct vm *vm)
{
	struct restarts restarts = vm->restarts;
	if (vm_state_is_passing(vm->state))
		return;

	if (!is_wanted(vm)) {
		restarts.due = 0;
	} else if (restarts.due <= now_ns()) {
		bool has_lasted = now_ns() - restarts.last_at > LASTING_RUN_NS;
		restarts.delay_ns = has_lasted || !restarts.delay_ns
					    ? FIRST_DELAY_NS
					    : MIN(2 * restarts.delay_ns, MAX_DELAY_NS);
		restarts.due = now_ns() + restarts.delay_ns;
	}
	vm_set_restarts(vm, restarts);
	if (restarts.due)
		job_schedule(vm, JOB_RESTART, restarts.due);
}

static void run(struct vm *found)
{
	struct error err;
	auto_operation struct operation operation = { "vm.start" };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, &err);
	if (!vm || !vm->restarts.due)
		return;

	struct restarts restarts = vm->restarts;
	if (restarts.due > now_ns()) {
		job_schedule(vm, JOB_RESTART, restarts.due);
		return;
	}
	restarts.count++;
	restarts.last_at = now_ns();
	vm_set_restarts(vm, restarts);
	if (op_boot(vm, NULL, &err) < 0)
		vm_log(vm, "cannot restart: %s", err.message);
}

const struct watcher restart_watcher = { run, changed };
