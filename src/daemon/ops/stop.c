/* Stops a VM: cleanly if its agent cooperates, and by a power cut otherwise. */
#include <signal.h>

#include "daemon/ops/hibernate.h"
#include "daemon/ops/launch.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"

#define ACCEPT_TIMEOUT_S 10
#define POWER_OFF_NS (60 * NS_PER_S)

static int shut_down(struct vm *vm, uint64_t grace_ms, struct error *err)
{
	auto_fd int vmm = lifecycle_run_guest(vm, err) < 0 ? -1 : vm_connect(vm, err);
	if (vmm < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(AGENT_SHUTDOWN);
	frame_add(&request, "grace_ms", "%ju", (uintmax_t)grace_ms);
	operation_set_limit(grace_ms * NS_PER_MS + POWER_OFF_NS);
	auto_fd int stream = agent_send(vmm, &request, err);

	/* An agent that hangs up may be shutting down already. */
	if ((stream < 0 || agent_await(stream, ACCEPT_TIMEOUT_S, NULL, err) < 0) &&
	    (err->code != EHOSTDOWN || !launch_await_exit(&vm->run.vmm)))
		return error_result(err);
	if (operation_wait(vm->run.vmm.pidfd, operation_deadline(&(unsigned){ 0 })) < 0)
		return error_set(err, ETIMEDOUT, "it did not power off");
	return 0;
}

/* A cancelled stop leaves the guest to finish its shutdown, since a power cut could lose data. */
int op_stop(struct vm *vm, uint64_t grace_ms, struct error *err)
{
	/* A VM that cannot wake must still be able to boot from its disk. */
	struct error cause;
	bool is_clean = hibernate_wake(vm, &cause) == 0 || vm_is_live(vm);
	if (operation_check(err) < 0 || (vm_has_ended(vm) && !vm->restarts.due))
		return operation_check(err);

	struct vm_run run = vm->run;
	run.stop_requested = true;
	vm_set_run(vm, run);
	if (vm_has_ended(vm)) {
		vm_set_restarts(vm, (struct restarts){ 0 });
		vm_transition(vm, vm->steady);
		return 0;
	}

	vm_transition(vm, VM_STOPPING);
	if (is_clean && vm->spec.agent && shut_down(vm, grace_ms, &cause) < 0) {
		is_clean = false;
		if (operation_check(err) < 0) {
			vm_transition(vm, VM_RUNNING);
			return error_result(err);
		}
	}
	if (!is_clean) {
		error_prefix(&cause, "%s was switched off without a clean shutdown", vm->name);
		operation_warn(cause.message);
	}
	lifecycle_end(vm);
	return 0;
}

int op_kill(struct vm *vm, int signal, struct error *err)
{
	if (hibernate_wake(vm, err) < 0)
		return error_result(err);
	bool can_signal = vm->spec.command && vm->state == VM_RUNNING;
	if (!can_signal && signal != SIGKILL)
		return error_set(err, EBUSY,
				 "%s has no main command that is running, to take the signal",
				 vm->name);

	struct vm_run run = vm->run;
	run.stop_requested |= signal == SIGKILL;
	vm_set_run(vm, run);
	if (can_signal) {
		auto_frame struct frame request = frame_request(AGENT_SIGNAL_MAIN);
		frame_add(&request, "signal", "%d", signal);
		auto_fd int vmm = vm_connect(vm, err),
			    stream = vmm < 0 ? vmm : agent_send(vmm, &request, err);
		int result = stream < 0 ? stream : agent_await(stream, ACCEPT_TIMEOUT_S, NULL, err);
		if (signal != SIGKILL)
			return result;
		/* The guest shuts down when its command ends, and so loses nothing that was
		 * written. */
		if (result == 0)
			operation_wait(vm->run.vmm.pidfd, now_ns() + POWER_OFF_NS);
	}
	vm_transition(vm, VM_STOPPING);
	lifecycle_end(vm);
	return 0;
}
