/* Methods that look at a VM, or take it from one state to another. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/monitor.h"
#include "daemon/vm/agent_client.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/volumes.h"
#include "daemon/watch/health.h"
#include "daemon/watch/restart.h"
#include "daemon/watch/space.h"

#define SHUTDOWN_ACCEPT_TIMEOUT_S 10
#define POWER_OFF_TIMEOUT_S 60
#define HANG_UP_CHECK_S 10

json_t *lifecycle_list(struct daemon *daemon, bool all, struct error *err)
{
	json_t *vms = registry_describe(daemon, NULL);
	if (!vms)
		error_format(err, ENOMEM, "listing the VMs: out of memory");

	for (size_t i = json_array_size(vms); !all && i-- > 0;) {
		const json_t *vm = json_array_get(vms, i);
		const char *state = json_text(vm, "state");
		if ((strcmp(state, vm_state_name(VM_STOPPED)) == 0 ||
		     strcmp(state, vm_state_name(VM_FAILED)) == 0) &&
		    !json_is_true(json_object_get(vm, "restarting")))
			json_array_remove(vms, i);
	}
	return vms;
}

int method_list(struct call *call, struct error *err)
{
	json_t *vms = lifecycle_list(call->daemon, param_flag(call, "all"), err);
	if (!vms)
		return error_result(err);
	call->result = json_pack("{so}", "vms", vms);
	return 0;
}

int method_inspect(struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}

/* A failure does not undo the change, and a new daemon asks the VMM before it trusts the record. */
static void note_state(struct vm *vm)
{
	struct error err;
	if (vm_save(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
}

int method_pause(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_started(vm, "pause", err) < 0)
		return error_result(err);
	if (vm->run.state == VM_HIBERNATED)
		return error_set(err, EBUSY,
				 "cannot pause %s: it is hibernated; `vmctl wake` runs it",
				 vm->name);

	auto_fd int vmm = vm_connect(vm, err);
	if (vmm < 0 || vmm_do(vmm, VMM_PAUSE, NULL, err) < 0)
		return error_wrap(err, "cannot pause %s", vm->name);

	struct vm_run run = vm->run;
	run.state = VM_PAUSED;
	run.awaits_room = false;
	vm_set_run(vm, &run);
	note_state(vm);
	call->result = vm_describe(vm);
	return 0;
}

int lifecycle_resume(struct vm *vm, struct error *err)
{
	auto_fd int vmm = vm_connect(vm, err);
	if (vmm < 0)
		return vmm;

	struct vm_run run = vm->run;
	bool changes = run.state != VM_RUNNING || run.awaits_identity;
	vm_set_starting(vm, true);
	int result = identity_resume(vm, vm->spec.agent, &run, vmm, err);
	vm_set_run(vm, &run);
	vm_set_starting(vm, false);
	if (changes)
		note_state(vm);
	return result;
}

int method_resume(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_started(vm, "resume", err) < 0 || hibernate_wake(vm, err) < 0)
		return error_result(err);
	if ((vm_awaits_room(vm) && space_check(call->daemon, err) < 0) ||
	    lifecycle_resume(vm, err) < 0)
		return error_wrap(err, "cannot resume %s", vm->name);
	call->result = vm_describe(vm);
	return 0;
}

static int shut_down(struct vm *vm, uint64_t grace_ms, struct error *err)
{
	auto_fd int vmm = lifecycle_resume(vm, err) < 0 ? -1 : vm_connect(vm, err);
	if (vmm < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(AGENT_SHUTDOWN);
	frame_add(&request, "grace_ms", "%ju", (uintmax_t)grace_ms);
	auto_fd int stream = agent_send(vmm, &request, err);

	/* An agent that hangs up may be shutting down already. */
	if ((stream < 0 || agent_await(stream, SHUTDOWN_ACCEPT_TIMEOUT_S, NULL, err) < 0) &&
	    (err->code != EHOSTDOWN || !monitor_await_exit(&vm->run.vmm)))
		return error_result(err);

	uint64_t deadline = now_ns() + grace_ms * NS_PER_MS + POWER_OFF_TIMEOUT_S * NS_PER_S;
	if (wait_for(vm->run.vmm.pidfd, POLLIN, deadline) < 0)
		return error_set(err, ETIMEDOUT, "it did not power off");
	return 0;
}

static void warn_of_power_cut(struct call *call, const struct vm *vm, struct error *cause)
{
	error_prefix(cause, "%s was switched off without a clean shutdown", vm->name);
	call_warn(call, cause->message);
}

static void stop(struct call *call, struct vm *vm)
{
	struct error cause;
	struct vm_run run = vm->run;
	run.stop_requested = true;
	vm_set_run(vm, &run);

	if (vm->spec.agent &&
	    shut_down(vm, param_number(call, "timeout_ms", vm->spec.stop_timeout_ms), &cause) < 0)
		warn_of_power_cut(call, vm, &cause);
	process_kill(&vm->run.vmm);
	wait_for(vm->run.vmm.pidfd, POLLIN, NO_DEADLINE);
	monitor_settle(vm);
}

int method_stop(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm)
		return error_result(err);

	/* One that cannot wake must still be able to boot from its disk. */
	struct error cause;
	if (hibernate_wake(vm, &cause) < 0 && vm->run.state == VM_HIBERNATED) {
		warn_of_power_cut(call, vm, &cause);
		struct vm_run run = vm->run;
		run.state = VM_PAUSED;
		run.stop_requested = true;
		vm_set_run(vm, &run);
		monitor_settle(vm);
	}
	if (vm_is_live(vm))
		stop(call, vm);
	if (vm->restarts.due) {
		struct vm_run run = vm->run;
		run.stop_requested = true;
		vm_set_run(vm, &run);
		restart_cancel(vm);
		note_state(vm);
	}
	call->result = vm_describe(vm);
	return 0;
}

static json_t *find_auto_removed(struct daemon *daemon, const char *id)
{
	json_t *found = NULL;

	pthread_mutex_lock(&daemon->lock);
	for (size_t i = 0; i < json_array_size(daemon->auto_removed); i++) {
		json_t *description = json_array_get(daemon->auto_removed, i);
		if (strcmp(json_string_value(json_object_get(description, "id")), id) == 0)
			found = description;
	}
	found = json_deep_copy(found);
	pthread_mutex_unlock(&daemon->lock);
	return found;
}

/* Returns -1 if the VMM has exited, or the client has gone. */
static int hold_when_awake(struct vm *vm, int client)
{
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	while (vm->run.state == VM_HIBERNATED && wait_for(client, 0, 0) < 0)
		thread_wait_until(&daemon->changed, &daemon->lock,
				  now_ns() + HANG_UP_CHECK_S * NS_PER_S);
	int pidfd = process_has_exited(&vm->run.vmm) ? -1
						     : fcntl(vm->run.vmm.pidfd, F_DUPFD_CLOEXEC, 0);
	pthread_mutex_unlock(&daemon->lock);
	return pidfd;
}

int lifecycle_hold_vmm(struct vm *vm, int client)
{
	struct error ignored;
	int pidfd;

	while ((pidfd = hold_when_awake(vm, client)) < 0 && wait_for(client, 0, 0) < 0) {
		/* Whoever has the VM may be replacing its VMM, or recording how it ended. */
		auto_acquired struct vm *acquired = vm_ref(vm);
		if (call_acquire_found(&acquired, &ignored) < 0 || vm_has_ended(vm))
			return -1;
		if (vm_is_live(vm))
			return fcntl(vm->run.vmm.pidfd, F_DUPFD_CLOEXEC, 0);
	}
	return pidfd;
}

int method_wait(struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm) {
		call->result = find_auto_removed(call->daemon, param_text(call, "vm"));
		return call->result ? 0 : error_result(err);
	}

	if (param_flag(call, "healthy")) {
		if (health_await(vm, call->socket, err) < 0)
			return error_result(err);
		call->result = vm_describe(vm);
		return 0;
	}

	/* More than once only if a rollback or a hibernation replaces the VMM. */
	for (;;) {
		auto_fd int pidfd = lifecycle_hold_vmm(vm, call->socket);
		if (pidfd < 0)
			break;
		struct pollfd fds[] = { { .fd = pidfd, .events = POLLIN }, { .fd = call->socket } };
		if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0 || fds[1].revents)
			return error_set(err, ECONNRESET, "the client has gone");
	}

	call->result = find_auto_removed(call->daemon, vm->id);
	if (!call->result)
		call->result = vm_describe(vm);
	return 0;
}

/* Ahead of any harm to it. A store too full for the mark must still let a VM be removed. */
static void set_doomed(struct vm *vm, bool is_doomed)
{
	struct error ignored;
	auto_fd int dir = vm_open_dir(vm, &ignored);

	if (is_doomed)
		(void)mknodat(dir, FILE_DOOMED, S_IFREG | 0600, 0);
	else
		(void)unlinkat(dir, FILE_DOOMED, 0);

	pthread_mutex_lock(&vm->daemon->lock);
	vm->is_doomed = is_doomed;
	if (is_doomed)
		process_kill(&vm->run.vmm);
	pthread_mutex_unlock(&vm->daemon->lock);
}

int lifecycle_remove(struct vm *vm, struct error *err)
{
	set_doomed(vm, true);
	if (volumes_keep(vm, err) == 0 && monitor_remove(vm, err) == 0)
		return 0;
	set_doomed(vm, false);
	return error_wrap(err, "cannot remove %s", vm->name);
}

int method_remove(struct call *call, struct error *err)
{
	struct vm *found = call_find(call, err);
	if (!found)
		return error_result(err);
	call->result = json_pack("{ss}", "id", found->id);

	/* Before acquiring it, so that a call which is stuck on this VM lets go. */
	bool force = param_flag(call, "force");
	if (force)
		set_doomed(found, true);

	if (vm_acquire(found, err) < 0) {
		vm_unref(&found);
		return 0; /* Somebody else has removed it. */
	}
	auto_acquired struct vm *vm = found;
	if (!force && (vm->run.state == VM_HIBERNATED || !process_has_exited(&vm->run.vmm)))
		return error_set(err, EBUSY, "cannot remove %s: it is %s; stop it first, or use -f",
				 vm->name, vm_state_name(vm->run.state));
	return lifecycle_remove(vm, err);
}
