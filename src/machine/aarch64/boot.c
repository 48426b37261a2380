/* A cold boot: what firmware would do. KVM has reset each vCPU to EL1, with interrupts masked. */
#include "arm.h"
#include "layout.h"

int machine_boot(struct machine *machine, const struct boot_source *source, struct error *err)
{
	const struct vcpu *first = &machine->vcpus[0];
	uint64_t entry, tree = DEVICE_TREE_ADDRESS, zero = 0;

	if (source->cpu_level)
		return error_set(err, ENOTSUP, "on ARM64 the only --cpu-model is host");
	if (loader_load(machine->memory, source, &entry, err) < 0 ||
	    machine_new_generation(machine, err) < 0 ||
	    register_set(first, CORE_REGISTER(pc), &entry, err) < 0 ||
	    register_set(first, CORE_REGISTER(regs[0]), &tree, err) < 0)
		return error_result(err);

	/* It would show the host's uptime. Before Linux 6.4 it cannot be set. */
	register_set(first, KVM_REG_ARM_PTIMER_CNT, &zero, &(struct error){ 0 });

	/* The other vCPUs wait in KVM for the guest to start them. */
	struct kvm_mp_state stopped = { KVM_MP_STATE_STOPPED };
	for (uint32_t i = 1; i < machine->vcpu_count; i++)
		if (kvm_call(machine->vcpus[i].fd, KVM_SET_MP_STATE, &stopped, err) < 0)
			return error_result(err);
	return 0;
}
