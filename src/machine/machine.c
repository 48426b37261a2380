/* Creates the VM, and drives its interrupt lines and dirty log. */
#include <sys/random.h>

#include "base/util.h"
#include "machine/internal.h"
#include "machine/layout.h"

static const struct {
	int number;
	const char *name;
} required_capabilities[] = {
#define CAPABILITY(name) { name, #name }
	CAPABILITY(KVM_CAP_IRQCHIP),
	CAPABILITY(KVM_CAP_IOEVENTFD),
	CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
	ARCH_CAPABILITIES,
};

static int check_kvm(int kvm, struct error *err)
{
	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_set(err, ENOTSUP, "/dev/kvm is not a KVM device");

	for (size_t i = 0; i < ARRAY_SIZE(required_capabilities); i++)
		if (ioctl(kvm, KVM_CHECK_EXTENSION, required_capabilities[i].number) <= 0)
			return error_set(err, ENOTSUP,
					 "this host's KVM lacks %s; use Linux 5.17 or later",
					 required_capabilities[i].name);
	return 0;
}

/* Slot 0 is the RAM below the hole, and slot 1 the rest. */
static uint32_t slot_count(const struct machine *machine)
{
	return machine->memory->size > machine->memory->low_size ? 2 : 1;
}

static int register_memory(struct machine *machine, uint32_t flags, struct error *err)
{
	const struct guest_memory *memory = machine->memory;

	for (uint32_t slot = 0; slot < slot_count(machine); slot++) {
		struct kvm_userspace_memory_region region = {
			.slot = slot,
			.flags = flags,
			.guest_phys_addr = slot ? MEMORY_HOLE_END : 0,
			.memory_size = slot ? memory->size - memory->low_size : memory->low_size,
			.userspace_addr = (uintptr_t)memory->base + (slot ? memory->low_size : 0),
		};
		if (kvm_call(machine->fd, KVM_SET_USER_MEMORY_REGION, &region, err) < 0)
			return error_wrap(err, "giving the guest %ju MiB of memory",
					  (uintmax_t)(memory->size / MIB));
	}
	return 0;
}

int machine_create(struct machine *machine, int kvm, struct guest_memory *memory, uint32_t cpus,
		   const struct machine_ops *ops, struct error *err)
{
	if (cpus < 1 || cpus > VM_MAX_CPUS)
		return error_set(err, EINVAL, "a VM has 1 to %d CPUs, not %u", VM_MAX_CPUS, cpus);
	if (check_kvm(kvm, err) < 0)
		return error_result(err);

	machine->ops = ops;
	machine->memory = memory;
	machine->vcpu_count = cpus;
	pthread_mutex_init(&machine->run_lock, NULL);
	pthread_cond_init(&machine->run_changed, NULL);

	/* Memory first: after the irqchip, registering a slot waits out an SRCU grace period. */
	machine->fd = arch_create_vm(machine, kvm, err);
	if (machine->fd < 0 || register_memory(machine, 0, err) < 0 ||
	    arch_prepare(machine, kvm, err) < 0)
		return error_result(err);

	int run_size = ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
	if (run_size < 0)
		return error_errno(err, "KVM_GET_VCPU_MMAP_SIZE");

	for (uint32_t i = 0; i < cpus; i++)
		if (vcpu_create(&machine->vcpus[i], machine, i, (size_t)run_size, err) < 0)
			return error_wrap(err, "creating vCPU %u", i);
	return arch_finish(machine, err);
}

/*
 * Not an irqfd: for some controllers that only queues work for a kernel thread, which costs a
 * wake-up and could deliver the interrupt after the irqchip has been saved.
 */
void machine_interrupt(struct machine *machine, uint32_t line)
{
	ioctl(machine->fd, KVM_IRQ_LINE,
	      &(struct kvm_irq_level){ .irq = ARCH_IRQ(line), .level = 1 });
	ioctl(machine->fd, KVM_IRQ_LINE,
	      &(struct kvm_irq_level){ .irq = ARCH_IRQ(line), .level = 0 });
}

int machine_notify_on_write(struct machine *machine, uint64_t address, uint32_t value, int eventfd,
			    struct error *err)
{
	struct kvm_ioeventfd request = {
		.datamatch = value,
		.addr = address,
		.len = sizeof(value),
		.fd = eventfd,
		.flags = KVM_IOEVENTFD_FLAG_DATAMATCH,
	};
	return kvm_call(machine->fd, KVM_IOEVENTFD, &request, err);
}

int machine_new_generation(struct machine *machine, struct error *err)
{
	void *id = guest_memory_at(machine->memory, VMGENID_ADDRESS, VMGENID_SIZE);
	if (getrandom(id, VMGENID_SIZE, 0) != VMGENID_SIZE)
		return error_errno(err, "making a VM generation id");
	guest_memory_written(machine->memory, id, VMGENID_SIZE);
	return 0;
}

int machine_log_writes(struct machine *machine, bool enable, struct error *err)
{
	if (enable != machine->logs_writes &&
	    register_memory(machine, enable ? KVM_MEM_LOG_DIRTY_PAGES : 0, err) < 0)
		return error_result(err);
	machine->logs_writes = enable;
	return 0;
}

int machine_take_writes(struct machine *machine, uint64_t *bitmap, struct error *err)
{
	for (uint32_t slot = 0; slot < slot_count(machine); slot++) {
		uint64_t first_page = slot ? machine->memory->low_size / RAM_PAGE : 0;
		struct kvm_dirty_log log = { .slot = slot,
					     .dirty_bitmap = bitmap + first_page / 64 };
		if (kvm_call(machine->fd, KVM_GET_DIRTY_LOG, &log, err) < 0)
			return error_result(err);
	}
	return 0;
}
