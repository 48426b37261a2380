#include "daemon/vm/identity.h"

#include "daemon/host/vmm_client.h"
#include "daemon/vm/agent_client.h"

int identity_begin(const struct vm *vm, enum greeting greeting, int vmm, int *stream,
		   struct error *err)
{
	*stream = -1;
	if (vmm_do(vmm, VMM_RESUME, NULL, err) < 0)
		return error_result(err);
	if (!greeting || !vm->spec.agent)
		return 0;

	auto_frame struct frame request =
		greeting == GREETING_WOKEN ? agent_woken() : agent_identity(AGENT_CLONED, vm);
	*stream = agent_send(vmm, &request, err);
	return MIN(*stream, 0);
}

static int conclude(int vmm, int *stream, struct error *err)
{
	close_fd(stream);
	return vmm_do(vmm, VMM_RESET_INHERITED, NULL, err);
}

int identity_admit(int vmm, int *stream, struct error *err)
{
	auto_frame struct frame reply = { 0 };
	if (*stream < 0)
		return 0;

	/* Hooks may use the network, so traffic cannot be held until they are done. */
	int result = agent_receive(*stream, 0, &reply, NULL, err);
	if (reply.type == AGENT_RUNNING_HOOKS)
		return vmm_do(vmm, VMM_ADMIT_TRAFFIC, NULL, err);
	return result < 0 ? result : conclude(vmm, stream, err);
}

int identity_finish(int vmm, int *stream, struct error *err)
{
	if (*stream < 0)
		return 0;
	return agent_await(*stream, 0, NULL, err) < 0 ? error_result(err)
						      : conclude(vmm, stream, err);
}
