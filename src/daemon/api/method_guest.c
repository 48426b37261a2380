/*
 * Methods that hand the client a stream into the guest. They do not acquire the VM, so they work
 * while it is being forked; but unless passive they wake one that is hibernated.
 */
#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/scratch.h"
#include "daemon/vm/visit.h"

#define MAX_PROCESS_LIST (16 * MIB)

static int check_agent(const struct visit *visit, const char *verb, struct error *err)
{
	const char *name = visit->vm->name;

	if (!visit->spec.agent)
		return error_set(err, EBUSY, "cannot %s %s: it has no agent; try `vmctl console`",
				 verb, name);
	if (visit->state == VM_AWAITING_ROOM)
		return error_set(err, ENOSPC, "cannot %s %s: it is paused, as the store is full",
				 verb, name);
	if (visit->state == VM_PAUSED)
		return error_set(err, EBUSY, "cannot %s %s: it is paused; use `vmctl resume`", verb,
				 name);
	return 0;
}

static int wake(struct call *call, struct vm *found, struct error *err)
{
	struct vm *vm = call_begin(call, err) < 0 ? NULL : lifecycle_acquire(found, err);
	int result = vm ? hibernate_wake(vm, err) : error_result(err);

	vm_release(&vm);
	operation_end(&call->operation);
	return result;
}

static int reach(struct visit *visit, struct call *call, const char *verb, bool needs_agent,
		 struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm)
		return error_result(err);

	for (;;) {
		if (visit_begin(visit, vm, call->socket, err) < 0)
			return error_wrap(err, "cannot %s %s", verb, vm->name);
		if (lifecycle_need_started(vm, visit->state, verb, err) < 0 ||
		    (needs_agent && check_agent(visit, verb, err) < 0))
			return error_result(err);
		if (visit->vmm >= 0 && !(needs_agent && visit->greeting))
			return 0;
		if (param_flag(call, "passive"))
			return error_set(err, EBUSY, "cannot %s %s passively: it is hibernated",
					 verb, vm->name);
		visit_end(visit);
		if (wake(call, vm, err) < 0)
			return error_result(err);
	}
}

static int ask_agent(struct call *call, const struct visit *visit, const struct frame *request,
		     struct error *err)
{
	auto_fd int stream = (param_flag(call, "passive") ? agent_send_in_background
							  : agent_send)(visit->vmm, request, err);
	if (stream >= 0 && agent_await(stream, 0, &call->exit_status, err) == 0) {
		call->result_fd = take_fd(&stream);
		return 0;
	}
	if (strcmp(err->message, AGENT_SHUTTING_DOWN) == 0)
		err->code = EBUSY;
	return error_wrap(err, "%s", visit->vm->name);
}

static struct exec_options read_options(const struct call *call)
{
	return (struct exec_options){
		.session = param_text(call, "session"),
		.workdir = param_text(call, "workdir"),
		.user = param_text(call, "user"),
		.env = param(call, "env"),
		.timeout_ms = param_number(call, "timeout_ms", 0),
		.rows = param_number(call, "rows", 0),
		.cols = param_number(call, "cols", 0),
		.stdin_open = param_flag(call, "stdin"),
		.tty = param_flag(call, "tty"),
		.detach = param_flag(call, "detach"),
	};
}

int method_exec(struct call *call, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, "exec in", true, err) < 0)
		return error_result(err);

	auto_frame struct frame request =
		agent_exec(&visit.spec, param(call, "command"), read_options(call));
	if (param_flag(call, "outlives"))
		frame_add(&request, "outlives", "1");
	if (ask_agent(call, &visit, &request, err) < 0)
		return error_result(err);
	if (param_flag(call, "detach"))
		close_fd(&call->result_fd);
	return 0;
}

int method_attach(struct call *call, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, "attach to", true, err) < 0)
		return error_result(err);

	struct agent_attached attached;
	call->result_fd =
		agent_attach(visit.vmm, read_options(call), &attached, &call->exit_status, err);
	if (call->result_fd < 0)
		return error_wrap(err, "%s", visit.vm->name);

	json_int_t dropped = (json_int_t)MIN(attached.dropped, INT64_MAX);
	call->result =
		json_pack("{sb sb sI}", "stdin", (attached.flags & AGENT_ATTACHED_STDIN) != 0,
			  "tty", (attached.flags & AGENT_ATTACHED_TTY) != 0, "dropped", dropped);
	if (dropped > 0)
		json_array_append_new(
			call->operation.warnings,
			json_sprintf("%lld bytes of earlier output were dropped: a detached "
				     "session keeps its last %u MiB",
				     dropped, AGENT_SESSION_BACKLOG >> 20));
	return 0;
}

int method_connect(struct call *call, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, "connect to", true, err) < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(AGENT_EXEC);
	frame_add(&request, "arg", AGENT_CONNECT_COMMAND);
	frame_add(&request, "arg", "%ju", (uintmax_t)param_number(call, "port", 0));
	frame_add(&request, "stdin", "1");
	return ask_agent(call, &visit, &request, err);
}

static int copy(struct call *call, enum agent_frame_type type, const char *verb, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, verb, true, err) < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(type);
	frame_add(&request, "path", "%s", param_text(call, "path"));
	if (param_flag(call, "parents"))
		frame_add(&request, param(call, "user") ? "own_parents" : "parents", "1");
	if (param(call, "user"))
		frame_add(&request, "user", "%s", param_text(call, "user"));
	return ask_agent(call, &visit, &request, err);
}

int method_put(struct call *call, struct error *err)
{
	return copy(call, AGENT_PUT, "copy to", err);
}

static int get_from_ended(struct call *call, struct vm *found, struct error *err)
{
	auto_scratch struct launch scratch = NO_LAUNCH;
	auto_acquired struct vm *vm =
		call_begin(call, err) < 0 ? NULL : lifecycle_acquire(found, err);
	auto_fd int vmm = -1;
	if (!vm || op_reach_files(vm, &scratch, &vmm, err) < 0)
		return error_wrap(err, "cannot copy from %s", found->name);

	auto_frame struct frame request = frame_request(AGENT_GET);
	frame_add(&request, "path", "%s", param_text(call, "path"));
	if ((call->result_fd = agent_request(vmm, &request, &call->exit_status, err)) < 0)
		return error_wrap(err, "%s", vm->name);
	return scratch.vm ? scratch_linger(&scratch, err) : 0;
}

int method_get(struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	if (vm && vm_state_has_ended(vm_steady_state(vm)))
		return get_from_ended(call, vm, err);
	return copy(call, AGENT_GET, "copy from", err);
}

int method_top(struct call *call, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, "list the processes of", true, err) < 0)
		return error_result(err);

	struct records records = { 0 };
	struct agent_process process;
	int result = agent_list(visit.vmm, AGENT_LIST_PROCESSES, NULL, 0, &records,
				MAX_PROCESS_LIST, err);
	call->result = json_pack("{s[]}", "processes");
	for (const char *command; (command = records_next(&records, &process, sizeof(process)));)
		json_array_append_new(json_object_get(call->result, "processes"),
				      json_pack("{sI sI sI sI so}", "pid", (json_int_t)process.pid,
						"parent", (json_int_t)process.parent, "uid",
						(json_int_t)process.uid, "cpu_ms",
						(json_int_t)(process.cpu_ms & INT64_MAX), "command",
						json_printable(command)));
	free(records.bytes);
	return result < 0 ? error_wrap(err, "%s", visit.vm->name) : 0;
}

int method_console(struct call *call, struct error *err)
{
	auto_visit struct visit visit = NO_VISIT;
	if (reach(&visit, call, "open the console of", false, err) < 0)
		return error_result(err);

	call->result_fd =
		vmm_open_stream(visit.vmm, &(struct vmm_call){ .request.op = VMM_CONSOLE }, err);
	return call->result_fd < 0 ? error_wrap(err, "%s", visit.vm->name) : 0;
}
