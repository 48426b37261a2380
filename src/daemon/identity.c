#include "daemon/identity.h"

#include "daemon/agent_client.h"
#include "daemon/vmm_client.h"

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

	auto_frame struct frame request = agent_identity(AGENT_CLONED, vm);
	*stream = agent_send(vmm, &request, err);
	return MIN(*stream, 0);
}

int identity_finish(struct vm_run *run, int vmm, int stream, struct error *err)
{
	if (stream >= 0 && (agent_await(stream, IDENTITY_TIMEOUT_S, NULL, err) < 0 ||
			    vmm_do(vmm, VMM_RESET_INHERITED, NULL, err) < 0))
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
