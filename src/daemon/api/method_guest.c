/*
 * Methods that hand the client a stream into the guest. They do not acquire the VM, so they work
 * while it is being forked; but they wake one that is hibernated.
 */
#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/vm/agent_client.h"

struct target {
	struct vm *vm;
	struct spec spec;
	int vmm;
	bool is_visitor;
};

static void target_drop(struct target *target)
{
	close_fd(&target->vmm);
	spec_free(&target->spec);
	if (target->is_visitor) {
		struct daemon *daemon = target->vm->daemon;
		pthread_mutex_lock(&daemon->lock);
		if (--target->vm->visitors == 0 && target->vm->starting)
			pthread_cond_broadcast(&daemon->changed);
		pthread_mutex_unlock(&daemon->lock);
	}
	vm_unref(&target->vm);
}

#define auto_target __attribute__((cleanup(target_drop)))

static int check_agent(const struct vm *vm, const char *verb, struct error *err)
{
	if (!vm->spec.agent)
		return error_set(err, EBUSY, "cannot %s %s: it has no agent; try `vmctl console`",
				 verb, vm->name);
	if (vm_awaits_room(vm))
		return error_set(err, ENOSPC, "cannot %s %s: it is paused, as the store is full",
				 verb, vm->name);
	if (vm->run.state == VM_PAUSED)
		return error_set(err, EBUSY, "cannot %s %s: it is paused; use `vmctl resume`", verb,
				 vm->name);
	if (vm->run.awaits_identity)
		return error_set(
			err, EBUSY,
			"cannot %s %s: it has no identity of its own yet; use `vmctl resume`", verb,
			vm->name);
	return 0;
}

static int wake(struct call *call, struct vm *found, struct error *err)
{
	if (call_hold_exit_gate(call, err) < 0)
		return error_result(err);

	struct vm *vm = vm_ref(found);
	int result = call_acquire_found(&vm, err) < 0 ? error_result(err) : hibernate_wake(vm, err);
	vm_release(&vm);
	call_release_exit_gate(call);
	return result;
}

static int reach(struct target *target, struct call *call, const char *verb, bool needs_agent,
		 struct error *err)
{
	struct daemon *daemon = call->daemon;
	struct vm *vm = target->vm = call_find(call, err);
	if (!vm)
		return error_result(err);

	pthread_mutex_lock(&daemon->lock);
	while (vm->starting ||
	       (vm->run.state == VM_HIBERNATED && (vm->spec.agent || !needs_agent))) {
		if (vm->starting) {
			pthread_cond_wait(&daemon->changed, &daemon->lock);
			continue;
		}
		pthread_mutex_unlock(&daemon->lock);
		if (wake(call, vm, err) < 0)
			return error_result(err);
		pthread_mutex_lock(&daemon->lock);
	}
	vm->visitors++;
	target->is_visitor = true;
	bool refused = call_need_started(vm, verb, err) < 0 ||
		       (needs_agent && check_agent(vm, verb, err) < 0);
	target->spec = spec_share(&vm->spec);
	/* Under the lock: a rollback swaps in the directory of a guest that is not ready yet. */
	auto_fd int dir = refused ? -1 : vm_open_dir(vm, err);
	pthread_mutex_unlock(&daemon->lock);

	if (dir < 0)
		return error_result(err);
	target->vmm = vmm_connect(dir, err);
	return target->vmm < 0 ? error_wrap(err, "cannot %s %s", verb, vm->name) : 0;
}

static int ask_agent(struct call *call, const struct target *target, const struct frame *request,
		     struct error *err)
{
	call->result_fd = agent_request(target->vmm, request, &call->exit_status, err);
	return call->result_fd < 0 ? error_wrap(err, "%s", target->vm->name) : 0;
}

int method_exec(struct call *call, struct error *err)
{
	auto_target struct target target = { .vmm = -1 };
	if (reach(&target, call, "exec in", true, err) < 0)
		return error_result(err);

	auto_frame struct frame request =
		agent_exec(&target.spec, param(call, "command"), call->params);
	if (param_flag(call, "detach"))
		frame_add(&request, "detach", "1");
	if (ask_agent(call, &target, &request, err) < 0)
		return error_result(err);
	if (param_flag(call, "detach"))
		close_fd(&call->result_fd);
	return 0;
}

int method_attach(struct call *call, struct error *err)
{
	auto_target struct target target = { .vmm = -1 };
	if (reach(&target, call, "attach to", true, err) < 0)
		return error_result(err);

	struct agent_attached attached;
	call->result_fd =
		agent_attach(target.vmm, call->params, &attached, &call->exit_status, err);
	if (call->result_fd < 0)
		return error_wrap(err, "%s", target.vm->name);

	json_int_t dropped = (json_int_t)MIN(attached.dropped, INT64_MAX);
	call->result =
		json_pack("{sb sb sI}", "stdin", (attached.flags & AGENT_ATTACHED_STDIN) != 0,
			  "tty", (attached.flags & AGENT_ATTACHED_TTY) != 0, "dropped", dropped);
	if (dropped > 0)
		call->warnings = json_pack(
			"[o]", json_sprintf("%lld bytes of earlier output were dropped: a detached "
					    "session keeps its last %u MiB",
					    dropped, AGENT_SESSION_BACKLOG >> 20));
	return 0;
}

int method_connect(struct call *call, struct error *err)
{
	auto_target struct target target = { .vmm = -1 };
	if (reach(&target, call, "connect to", true, err) < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(AGENT_EXEC);
	frame_add(&request, "arg", AGENT_CONNECT_COMMAND);
	frame_add(&request, "arg", "%ju", (uintmax_t)param_number(call, "port", 0));
	frame_add(&request, "stdin", "1");
	return ask_agent(call, &target, &request, err);
}

static int copy(struct call *call, enum agent_frame_type type, const char *verb, struct error *err)
{
	auto_target struct target target = { .vmm = -1 };
	if (reach(&target, call, verb, true, err) < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(type);
	frame_add(&request, "path", "%s", param_text(call, "path"));
	if (param_flag(call, "parents"))
		frame_add(&request, param(call, "user") ? "own_parents" : "parents", "1");
	if (param(call, "user"))
		frame_add(&request, "user", "%s", param_text(call, "user"));
	return ask_agent(call, &target, &request, err);
}

int method_put(struct call *call, struct error *err)
{
	return copy(call, AGENT_PUT, "copy to", err);
}

int method_get(struct call *call, struct error *err)
{
	return copy(call, AGENT_GET, "copy from", err);
}

int method_console(struct call *call, struct error *err)
{
	auto_target struct target target = { .vmm = -1 };
	if (reach(&target, call, "open the console of", false, err) < 0)
		return error_result(err);

	call->result_fd =
		vmm_open_stream(target.vmm, &(struct vmm_call){ .request.op = VMM_CONSOLE }, err);
	return call->result_fd < 0 ? error_wrap(err, "%s", target.vm->name) : 0;
}
