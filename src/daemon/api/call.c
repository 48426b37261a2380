#include "daemon/api/call.h"

#include <string.h>

#include "daemon/api/metrics.h"
#include "daemon/ops/monitor.h"

#define REFLINK_CURE "make a store that has them with `vmctl store create DIR --size 50G`"

enum ram_mode param_ram_mode(const struct call *call, enum ram_mode automatic)
{
	const char *text = param_text(call, "ram");

	if (!text || strcmp(text, "auto") == 0)
		return automatic;
	return strcmp(text, "own") == 0 ? RAM_OWN : RAM_BORROWED;
}

struct vm *call_find(const struct call *call, struct error *err)
{
	return registry_find(call->daemon, param_text(call, "vm"), err);
}

int call_acquire_found(struct vm **vm, struct error *err)
{
	if (vm_acquire(*vm, err) < 0) {
		vm_unref(vm);
		return error_result(err);
	}
	monitor_settle(*vm);
	if ((*vm)->listed)
		return 0;

	error_format(err, ENOENT, "no such VM: %s has stopped, and was removed", (*vm)->name);
	vm_release(vm);
	return error_result(err);
}

struct vm *call_acquire(const struct call *call, struct error *err)
{
	struct vm *vm = call_find(call, err);
	if (vm)
		call_acquire_found(&vm, err);
	return vm;
}

int call_need_started(const struct vm *vm, const char *verb, struct error *err)
{
	if (!vm_has_ended(vm))
		return 0;
	return error_set(err, EBUSY, "cannot %s %s: it %s %s; `vmctl start` boots it again", verb,
			 vm->name, vm->run.state == VM_FAILED ? "has" : "is",
			 vm_state_name(vm->run.state));
}

int call_hold_exit_gate(struct call *call, struct error *err)
{
	if (pthread_rwlock_tryrdlock(&call->daemon->exit_gate) != 0)
		return error_set(err, EAGAIN, "the daemon is stopping; try again");
	call->holds_exit_gate = true;
	return 0;
}

void call_release_exit_gate(struct call *call)
{
	if (call->holds_exit_gate)
		pthread_rwlock_unlock(&call->daemon->exit_gate);
	call->holds_exit_gate = false;
}

void call_warn(struct call *call, const char *text)
{
	if (!call->warnings)
		call->warnings = json_array();
	json_array_append_new(call->warnings, json_printable(text));
}

int call_check_reflink(struct call *call, struct error *err)
{
	const struct store *store = &call->daemon->store;

	if (store->reflink)
		return 0;
	if (param_flag(call, "require_reflink"))
		return error_set(err, ENOTSUP, "the store %s has no reflinks; " REFLINK_CURE,
				 store->path);
	call_warn(call, "the store has no reflinks, so disks and own memory are made by a slow, "
			"sparse copy; " REFLINK_CURE);
	return 0;
}

void call_report_capture(struct call *call, const char *operation, const struct phases *phases,
			 uint64_t pause_ns)
{
	metrics_count_phases(operation, phases);
	metrics_count_pause(operation, pause_ns);
	json_object_set_new(call->result, "clone",
			    json_string(call->daemon->store.reflink ? "reflink" : "copy"));
	json_object_set_new(call->result, "pause_ms", json_milliseconds(pause_ns));
	phases_report(phases, call->result);
}
