/* Saves and restores what the vCPUs share: layout, CPUID, TSC, interrupt controllers and clock. */
#include "base/util.h"
#include "x86.h"

#define CLOCK_READINGS 4
#define IRQCHIP_COUNT 3 /* Two PICs and the IOAPIC. */

struct saved_machine {
	uint32_t cpus;
	uint64_t memory_size;
	uint32_t tsc_khz;
	uint64_t tsc;
	uint64_t clock_ns;
	struct kvm_irqchip irqchips[IRQCHIP_COUNT];
	struct cpuid cpuid;
};

static void transfer(struct state *state, struct saved_machine *saved)
{
	state_section(state, "MACH", 0);
	state_field(state, saved->cpus);
	state_field(state, saved->memory_size);
	state_field(state, saved->tsc_khz);
	state_field(state, saved->tsc);
	state_field(state, saved->clock_ns);
	state_field(state, saved->irqchips);

	struct cpuid *cpuid = &saved->cpuid;
	state_field(state, cpuid->count);
	if (state_require(state, cpuid->count <= MAX_CPUID_ENTRIES, "too many CPUID leaves"))
		state_bytes(state, cpuid->entries, cpuid->count * sizeof(cpuid->entries[0]));
}

static int read_tsc(const struct vcpu *vcpu, uint64_t *tsc, struct error *err)
{
	struct msrs msrs = { .count = 1, .entries[0].index = MSR_IA32_TSC };
	if (msrs_get(vcpu, &msrs, err) < 0)
		return error_result(err);
	*tsc = msrs.entries[0].data;
	return 0;
}

/*
 * The TSC and kvmclock at one instant. Linux compares the two, and gives up on a TSC that has
 * slipped, so take the tightest of a few readings: this thread may be preempted during one.
 */
static int read_clocks(const struct machine *machine, uint64_t *tsc, uint64_t *ns,
		       struct error *err)
{
	uint64_t before, after, tightest = UINT64_MAX;
	if (read_tsc(&machine->vcpus[0], &before, err) < 0)
		return error_result(err);

	for (int i = 0; i < CLOCK_READINGS; i++, before = after) {
		struct kvm_clock_data clock = { 0 };
		if (kvm_call(machine->fd, KVM_GET_CLOCK, &clock, err) < 0 ||
		    read_tsc(&machine->vcpus[0], &after, err) < 0)
			return error_result(err);
		if (i == 0 || after - before < tightest) {
			tightest = after - before;
			*tsc = before + tightest / 2;
			*ns = clock.clock;
		}
	}
	return 0;
}

int machine_save(struct machine *machine, struct state *state, struct error *err)
{
	struct saved_machine saved = {
		.cpus = machine->vcpu_count,
		.memory_size = machine->memory->size,
		.cpuid = machine->arch.cpuid,
	};

	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (vcpu_save(&machine->vcpus[i], state, err) < 0)
			return error_wrap(err, "saving vCPU %u", i);

	for (uint32_t i = 0; i < IRQCHIP_COUNT; i++) {
		saved.irqchips[i].chip_id = i;
		if (kvm_call(machine->fd, KVM_GET_IRQCHIP, &saved.irqchips[i], err) < 0)
			return error_result(err);
	}

	int khz = ioctl(machine->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
	if (khz < 0)
		return error_errno(err, "KVM_GET_TSC_KHZ");
	saved.tsc_khz = (uint32_t)khz;
	if (read_clocks(machine, &saved.tsc, &saved.clock_ns, err) < 0)
		return error_result(err);

	transfer(state, &saved);
	return 0;
}

/*
 * Both clocks go on from where they stopped; the agent sets the date. All vCPUs get one TSC offset:
 * writing the MSR of each would leave KVM to guess that they agree.
 */
static int restore_clocks(struct machine *machine, const struct saved_machine *saved,
			  struct error *err)
{
	for (uint32_t i = 0; i < machine->vcpu_count; i++) {
		int fd = machine->vcpus[i].fd;
		if (ioctl(fd, KVM_GET_TSC_KHZ, 0) != (int)saved->tsc_khz &&
		    ioctl(fd, KVM_SET_TSC_KHZ, (unsigned long)saved->tsc_khz) < 0)
			return error_set(err, ENOTSUP, "this CPU cannot run a TSC at its %u kHz",
					 saved->tsc_khz);
	}

	uint64_t offset = 0;
	uint64_t tsc, ns;
	struct kvm_clock_data clock = { .clock = saved->clock_ns };
	struct kvm_device_attr attribute = {
		.group = KVM_VCPU_TSC_CTRL,
		.attr = KVM_VCPU_TSC_OFFSET,
		.addr = (uintptr_t)&offset,
	};
	if (kvm_call(machine->fd, KVM_SET_CLOCK, &clock, err) < 0 ||
	    read_clocks(machine, &tsc, &ns, err) < 0 ||
	    kvm_call(machine->vcpus[0].fd, KVM_GET_DEVICE_ATTR, &attribute, err) < 0)
		return error_result(err);

	uint64_t elapsed = ns > saved->clock_ns ? ns - saved->clock_ns : 0;
	offset += saved->tsc + elapsed * saved->tsc_khz / NS_PER_MS - tsc;
	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (kvm_call(machine->vcpus[i].fd, KVM_SET_DEVICE_ATTR, &attribute, err) < 0)
			return error_result(err);
	return 0;
}

int machine_restore(struct machine *machine, struct state *state, struct error *err)
{
	struct saved_machine saved = { 0 };
	transfer(state, &saved);
	state_require(state, saved.cpus == machine->vcpu_count, "another number of CPUs");
	state_require(state, saved.memory_size == machine->memory->size, "another memory size");
	if (state_result(state, err) < 0 ||
	    cpu_model_check(&saved.cpuid, &machine->arch.cpuid, err) < 0)
		return error_result(err);

	machine->arch.cpuid = saved.cpuid;
	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (cpuid_apply(&machine->arch.cpuid, &machine->vcpus[i], err) < 0)
			return error_result(err);

	if (restore_clocks(machine, &saved, err) < 0)
		return error_result(err);
	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (vcpu_restore(&machine->vcpus[i], state, saved.tsc, err) < 0)
			return error_wrap(err, "restoring vCPU %u", i);

	for (uint32_t i = 0; i < IRQCHIP_COUNT; i++)
		if (kvm_call(machine->fd, KVM_SET_IRQCHIP, &saved.irqchips[i], err) < 0)
			return error_result(err);

	return 0;
}
