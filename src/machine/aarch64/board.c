/* Makes the ARM64 board, and serves its serial port and the PSCI calls that end it. */
#include "arm.h"
#include "base/util.h"
#include "layout.h"

#define LEAST_ADDRESS_BITS 33

/* No more bits than RAM needs: KVM's default of 40 is more than Apple's CPUs have. */
int arch_create_vm(struct machine *machine, int kvm, struct error *err)
{
	uint64_t end = machine->memory->size + MEMORY_HOLE_END - MEMORY_HOLE_START;
	int bits = MAX(64 - __builtin_clzll(end - 1), LEAST_ADDRESS_BITS);
	int most = ioctl(kvm, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
	if (bits > most)
		return error_set(
			err, ENOTSUP,
			"this CPU's guests have addresses of %d bits; give the VM less memory",
			most);

	int fd = TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, KVM_VM_TYPE_ARM_IPA_SIZE(bits)));
	return fd < 0 ? error_errno(err, "KVM_CREATE_VM") : fd;
}

/*
 * The virtio registers get no memory slot. The guest maps them uncached, and so on a CPU without
 * FEAT_S2FWB, such as Neoverse N1, it would not see what the VMM has written.
 */
int arch_prepare(struct machine *machine, int kvm, struct error *err)
{
	(void)kvm;
	return gic_create(machine, err);
}

int arch_finish(struct machine *machine, struct error *err)
{
	struct kvm_vcpu_init init = { 0 };
	if (kvm_call(machine->fd, KVM_ARM_PREFERRED_TARGET, &init, err) < 0)
		return error_result(err);

	bool has_sve = ioctl(machine->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_SVE) > 0;
	init.features[0] = 1U << KVM_ARM_VCPU_PSCI_0_2 | (has_sve ? 1U << KVM_ARM_VCPU_SVE : 0);
	if (ioctl(machine->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_PTRAUTH_ADDRESS) > 0)
		init.features[0] |=
			1U << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1U << KVM_ARM_VCPU_PTRAUTH_GENERIC;

	for (uint32_t i = 0; i < machine->vcpu_count; i++) {
		int fd = machine->vcpus[i].fd, sve = KVM_ARM_VCPU_SVE;
		if (kvm_call(fd, KVM_ARM_VCPU_INIT, &init, err) < 0 ||
		    (has_sve && kvm_call(fd, KVM_ARM_VCPU_FINALIZE, &sve, err) < 0))
			return error_result(err);
	}

	machine->arch.registers.count = MAX_REGISTERS;
	if (kvm_call(machine->vcpus[0].fd, KVM_GET_REG_LIST, &machine->arch.registers, err) < 0)
		return error_result(err);
	return gic_start(machine, err);
}

/*
 * Nothing is mapped ahead. The guest reads VMGenID uncached, and sees the new one because KVM
 * cleans the cache as it first maps a page.
 */
void machine_prefault(struct machine *machine, struct page_run run)
{
	(void)machine;
	(void)run;
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;
	struct machine *machine = vcpu->machine;

	/* Linux asks for a warm reset with SYSTEM_RESET2. */
	if (run->exit_reason == KVM_EXIT_SYSTEM_EVENT)
		machine_reset(machine, run->system_event.type == KVM_SYSTEM_EVENT_RESET &&
					       run->system_event.data[0] &
						       KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2);

	if (run->exit_reason != KVM_EXIT_MMIO || run->mmio.len != 1 ||
	    run->mmio.phys_addr - SERIAL_ADDRESS >= SERIAL_SIZE)
		return false;
	machine->ops->serial_io(machine, (uint16_t)(run->mmio.phys_addr - SERIAL_ADDRESS),
				run->mmio.data, run->mmio.is_write);
	return true;
}

/* KVM has no way to excuse a pause to the guest's watchdogs. */
void arch_resume(const struct vcpu *vcpu)
{
	(void)vcpu;
}

uint64_t arch_program_counter(const struct vcpu *vcpu)
{
	uint64_t pc = 0;
	register_get(vcpu, CORE_REGISTER(pc), &pc, &(struct error){ 0 });
	return pc;
}
