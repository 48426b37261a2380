/* Makes the PC, and serves its I/O ports. */
#include <string.h>
#include <unistd.h>

#include "layout.h"
#include "x86.h"

#define WARM_RESET_FLAG 0x1234

int arch_create_vm(struct machine *machine, int kvm, struct error *err)
{
	(void)machine;
	int fd = TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, 0));
	return fd < 0 ? error_errno(err, "KVM_CREATE_VM") : fd;
}

static int register_virtio_pages(struct machine *machine, struct error *err)
{
	struct kvm_userspace_memory_region region = {
		.slot = 2,
		.flags = KVM_MEM_READONLY,
		.guest_phys_addr = VIRTIO_MMIO_BASE,
		.memory_size = sizeof(machine->virtio_pages),
		.userspace_addr = (uintptr_t)machine->virtio_pages,
	};
	return kvm_call(machine->fd, KVM_SET_USER_MEMORY_REGION, &region, err);
}

int arch_prepare(struct machine *machine, int kvm, struct error *err)
{
	if (register_virtio_pages(machine, err) < 0 ||
	    kvm_call(machine->fd, KVM_SET_TSS_ADDR, (unsigned long)KVM_TSS_ADDRESS, err) < 0 ||
	    kvm_call(machine->fd, KVM_CREATE_IRQCHIP, 0, err) < 0 ||
	    cpuid_from_host(&machine->arch.cpuid, kvm, machine->vcpu_count, err) < 0)
		return error_result(err);
	return msrs_list(machine, kvm, err);
}

int arch_finish(struct machine *machine, struct error *err)
{
	(void)err;
	machine->arch.xsave_size =
		(uint32_t)ioctl(machine->fd, KVM_CHECK_EXTENSION, KVM_CAP_XSAVE2);
	return 0;
}

/* This needs nested paging and Linux 6.11. */
void machine_prefault(struct machine *machine, struct page_run run)
{
	uint64_t offset = run.first * RAM_PAGE, low_size = machine->memory->low_size;
	struct kvm_pre_fault_memory range = {
		.gpa = offset < low_size ? offset : offset - low_size + MEMORY_HOLE_END,
		.size = run.pages * RAM_PAGE,
	};

	/* The width of addresses in CPUID decides between page tables of four levels and of five.
	 */
	if (!machine->arch.has_prefaulted)
		cpuid_apply(&machine->arch.cpuid, &machine->vcpus[0], &(struct error){ 0 });
	machine->arch.has_prefaulted = true;
	ioctl(machine->vcpus[0].fd, KVM_PRE_FAULT_MEMORY, &range);
}

/* Linux leaves word for the firmware of which kind of reset it wants. */
static void reset(struct machine *machine)
{
	uint16_t flag;
	memcpy(&flag, guest_memory_at(machine->memory, BDA_RESET_FLAG, sizeof(flag)), sizeof(flag));
	machine_reset(machine, flag == WARM_RESET_FLAG);
}

static void port_io(struct machine *machine, uint16_t port, uint8_t *byte, bool write)
{
	if (port >= SERIAL_PORT && port < SERIAL_PORT + SERIAL_PORT_COUNT)
		machine->ops->serial_io(machine, port - SERIAL_PORT, byte, write);
	else if (write && port == I8042_COMMAND_PORT && *byte == RESET_COMMAND)
		reset(machine);
	else if (write && port == ACPI_SLEEP_PORT && *byte == ACPI_SLEEP_COMMAND_OFF)
		machine->ops->power_off(machine);
	else if (!write && port == I8042_COMMAND_PORT)
		*byte = 0; /* Ready for the reset command. */
}

/* Every port that exists is one byte wide; anything wider reads as an empty bus. */
bool arch_handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;
	if (run->exit_reason != KVM_EXIT_IO)
		return false;

	uint8_t *data = (uint8_t *)run + run->io.data_offset;
	bool write = run->io.direction == KVM_EXIT_IO_OUT;
	if (!write)
		memset(data, 0xff, (size_t)run->io.size * run->io.count);
	for (uint32_t i = 0; run->io.size == 1 && i < run->io.count; i++)
		port_io(vcpu->machine, run->io.port, &data[i], write);
	return true;
}

/* Excuses the pause to the guest's watchdogs. It fails only if the guest does not use kvmclock. */
void arch_resume(const struct vcpu *vcpu)
{
	ioctl(vcpu->fd, KVM_KVMCLOCK_CTRL, 0);
}

uint64_t arch_program_counter(const struct vcpu *vcpu)
{
	struct kvm_regs regs = { 0 };
	ioctl(vcpu->fd, KVM_GET_REGS, &regs);
	return regs.rip;
}
