#include "daemon/ops/new_vmm.h"

#include <sys/socket.h>

#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"

void new_vmm_discard(struct new_vmm *vmm)
{
	jail_end(&vmm->process);
	close_fd(&vmm->socket);
	premap_unref(&vmm->premap);
	pool_give_up(&vmm->link);
}

int new_vmm_start(struct new_vmm *vmm, struct shape shape, struct error *err)
{
	int pair[2];
	auto_fd int kvm = host_open_kvm(err);
	auto_fd int program = kvm < 0 ? kvm : host_open_program(PROGRAM_VMM, err);
	if (program < 0)
		return program;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "making a socket");
	auto_fd int theirs = pair[1];
	*vmm = (struct new_vmm){ NO_PROCESS, pair[0] };

	struct vmm_call call = {
		.request = { .op = VMM_CREATE, .cpus = shape.cpus, .memory = shape.memory },
	};
	vmm_attach(&call, VMM_FD_KVM, kvm);
	if (vmm_send(vmm->socket, &call, err) < 0 ||
	    jail_spawn(&vmm->process, program, PROGRAM_VMM, theirs, err) < 0) {
		new_vmm_discard(vmm);
		return error_result(err);
	}
	return 0;
}

int new_vmm_prepare(struct new_vmm *vmm, struct shape shape, struct premap *premap, bool with_link,
		    struct error *err)
{
	if (new_vmm_start(vmm, shape, err) < 0)
		return error_result(err);
	vmm->has_answered = true;
	vmm->premap = premap_ref(premap);
	if ((with_link && !(vmm->link = pool_take(0, err))) ||
	    vmm_receive(vmm->socket, NULL, err) < 0 ||
	    (premap && premap_apply(premap, vmm->socket, err) < 0)) {
		new_vmm_discard(vmm);
		return error_result(err);
	}
	return 0;
}
