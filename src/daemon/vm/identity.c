#include "daemon/vm/identity.h"

#include "daemon/host/vmm_client.h"
#include "daemon/vm/agent_client.h"

/* Fork hooks run within this. */
#define IDENTITY_TIMEOUT_S 180

int identity_begin(const struct vm *vm, bool agent, struct vm_run *run, int vmm, int *stream,
		   struct error *err)
{
	*stream = -1;
	if (vmm_do(vmm, VMM_RESUME, NULL, err) < 0)
		return error_result(err);
	run->state = VM_RUNNING;
	if (!run->awaits_identity || !agent)
		return 0;

	auto_frame struct frame request =
		run->only_woke ? agent_woken() : agent_identity(AGENT_CLONED, vm);
	*stream = agent_send(vmm, &request, err);
	return MIN(*stream, 0);
}

/* Hooks may use the network, so traffic cannot be held until they are done. */
static int await_agent(int vmm, int stream, struct error *err)
{
	auto_frame struct frame reply = { 0 };

	int result = agent_receive(stream, IDENTITY_TIMEOUT_S, &reply, NULL, err);
	if (reply.type != AGENT_RUNNING_HOOKS)
		return result;
	if (vmm_do(vmm, VMM_ADMIT_TRAFFIC, NULL, err) < 0)
		return error_result(err);
	return agent_await(stream, IDENTITY_TIMEOUT_S, NULL, err);
}

int identity_finish(struct vm_run *run, int vmm, int stream, struct error *err)
{
	if (stream >= 0 &&
	    (await_agent(vmm, stream, err) < 0 || vmm_do(vmm, VMM_RESET_INHERITED, NULL, err) < 0))
		return error_result(err);
	run->awaits_identity = false;
	return 0;
}

int identity_resume(const struct vm *vm, bool agent, struct vm_run *run, int vmm, struct error *err)
{
	auto_fd int stream = -1;
	if (identity_begin(vm, agent, run, vmm, &stream, err) < 0)
		return error_result(err);
	return identity_finish(run, vmm, stream, err);
}
