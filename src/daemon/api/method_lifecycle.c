/* Methods that take one VM from one state to another. */
#include "base/signal_name.h"
#include "daemon/api/call.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "daemon/vm/describe.h"
#include "daemon/watch/watchers.h"

/* Returns NULL if the VM has ended, so that `verb` cannot be done. */
static struct vm *acquire_started(const struct call *call, const char *verb, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	return !vm || lifecycle_need_started(vm, vm->state, verb, err) < 0 ? NULL : take_ptr(vm);
}

static int answer_with(struct call *call, struct vm *vm)
{
	call->result = vm_describe(vm);
	return 0;
}

int method_start(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || hibernate_wake(vm, err) < 0)
		return error_result(err);
	if (vm->state == VM_RUNNING)
		return answer_with(call, vm);
	if (vm_is_live(vm))
		return error_set(err, EBUSY, "cannot start %s: it is paused; use `vmctl resume`",
				 vm->name);

	vm_set_restarts(vm, (struct restarts){ 0 });
	if (op_boot(vm, &call->exit_status, err) < 0)
		return error_wrap(err, "cannot start %s", vm->name);
	return answer_with(call, vm);
}

int method_pause(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = acquire_started(call, "pause", err);
	if (!vm)
		return error_result(err);
	if (lifecycle_pause(vm, err) < 0)
		return error_wrap(err, "cannot pause %s", vm->name);
	return answer_with(call, vm);
}

int method_resume(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = acquire_started(call, "resume", err);
	if (!vm || hibernate_wake(vm, err) < 0)
		return error_result(err);
	if ((vm->state == VM_AWAITING_ROOM && space_check(err) < 0) ||
	    lifecycle_resume(vm, err) < 0)
		return error_wrap(err, "cannot resume %s", vm->name);
	return answer_with(call, vm);
}

int method_hibernate(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = acquire_started(call, "hibernate", err);
	return !vm || hibernate(vm, NULL, err) < 0 ? error_result(err) : answer_with(call, vm);
}

int method_wake(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = acquire_started(call, "wake", err);
	return !vm || hibernate_wake(vm, err) < 0 ? error_result(err) : answer_with(call, vm);
}

int method_stop(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || op_stop(vm, param_number(call, "timeout_ms", vm->spec.stop_timeout_ms), err) < 0)
		return error_result(err);
	return answer_with(call, vm);
}

int method_update(struct call *call, struct error *err)
{
	auto_json json_t *settings = call_settings(call, err);
	struct update_options options = { settings, param_ram_mode(call),
					  param_flag(call, "require_reflink") };
	auto_acquired struct vm *vm = settings ? call_acquire(call, err) : NULL;
	return !vm || op_update(vm, &options, err) < 0 ? error_result(err) : answer_with(call, vm);
}

int method_remove(struct call *call, struct error *err)
{
	bool force = param_flag(call, "force");
	auto_vm struct vm *found = call_find(call, err);
	if (!found)
		return error_result(err);
	call->result = json_pack("{ss}", "id", found->id);

	/* It is no error if another operation has removed the VM meanwhile. */
	auto_acquired struct vm *vm =
		vm_acquire(found, force ? "its VM is being removed" : NULL, err);
	if (!vm)
		return err->code == ENOENT ? 0 : error_result(err);
	if (!force && (vm_is_hibernated(vm) || !process_has_exited(&vm->run.vmm)))
		return error_set(err, EBUSY, "cannot remove %s: it is %s; stop it first, or use -f",
				 vm->name, vm_state_name(vm->state));
	return lifecycle_remove(vm, err);
}

int method_kill(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = acquire_started(call, "kill", err);
	if (!vm || op_kill(vm, signal_from_name(param_text(call, "signal") ?: "KILL"), err) < 0)
		return error_result(err);
	return answer_with(call, vm);
}

int method_rename(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	return !vm || op_rename(vm, param_text(call, "name"), err) < 0 ? error_result(err)
								       : answer_with(call, vm);
}
