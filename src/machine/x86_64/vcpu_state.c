/* Saves and restores one vCPU. KVM cares about the order of both. */
#include <string.h>

#include "base/util.h"
#include "x86.h"

#define MAX_XSAVE_SIZE (32 * KIB)

struct saved_vcpu {
	struct kvm_mp_state mp_state;
	struct kvm_regs regs;
	struct kvm_sregs sregs;
	struct kvm_xcrs xcrs;
	struct kvm_debugregs debugregs;
	struct kvm_lapic_state lapic;
	struct kvm_vcpu_events events;
	uint32_t xsave_size;
	uint8_t xsave[MAX_XSAVE_SIZE];
	struct msrs msrs;
};

static void transfer(struct state *state, uint32_t index, struct saved_vcpu *saved)
{
	state_section(state, "VCPU", index);
	state_field(state, saved->mp_state);
	state_field(state, saved->regs);
	state_field(state, saved->sregs);
	state_field(state, saved->xcrs);
	state_field(state, saved->debugregs);
	state_field(state, saved->lapic);
	state_field(state, saved->events);

	state_field(state, saved->xsave_size);
	if (state_require(state, saved->xsave_size <= MAX_XSAVE_SIZE, "too large an XSAVE area"))
		state_bytes(state, saved->xsave, saved->xsave_size);

	state_field(state, saved->msrs.count);
	if (!state_require(state, saved->msrs.count < MAX_MSRS, "too many MSRs"))
		return;
	for (uint32_t i = 0; i < saved->msrs.count; i++) {
		state_field(state, saved->msrs.entries[i].index);
		state_field(state, saved->msrs.entries[i].data);
	}
}

static struct saved_vcpu *saved_vcpu_new(const struct machine *machine, struct error *err)
{
	if (machine->arch.xsave_size > MAX_XSAVE_SIZE) {
		error_format(err, ENOTSUP, "this CPU's XSAVE area of %u bytes is too large",
			     machine->arch.xsave_size);
		return NULL;
	}
	struct saved_vcpu *saved = calloc(1, sizeof(*saved));
	if (!saved)
		error_format_errno(err, "allocating a vCPU's state");
	return saved;
}

int vcpu_save(const struct vcpu *vcpu, struct state *state, struct error *err)
{
	const struct machine *machine = vcpu->machine;
	auto_free struct saved_vcpu *saved = saved_vcpu_new(machine, err);
	if (!saved)
		return error_result(err);

	saved->xsave_size = machine->arch.xsave_size;
	saved->msrs.count = machine->arch.msr_count;
	for (uint32_t i = 0; i < machine->arch.msr_count; i++)
		saved->msrs.entries[i].index = machine->arch.msrs[i];

	/* MP_STATE first: reading it accepts a pending INIT or SIPI, which changes the rest. */
	if (kvm_call(vcpu->fd, KVM_GET_MP_STATE, &saved->mp_state, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_REGS, &saved->regs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_SREGS, &saved->sregs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_XSAVE2, saved->xsave, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_XCRS, &saved->xcrs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_DEBUGREGS, &saved->debugregs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_LAPIC, &saved->lapic, err) < 0 ||
	    msrs_get_present(vcpu, &saved->msrs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_VCPU_EVENTS, &saved->events, err) < 0)
		return error_result(err);

	transfer(state, vcpu->index, saved);
	return 0;
}

/*
 * Writes the MSRs that differ from a new vCPU's: KVM lets some be read that it will not have
 * written, even with the value that they hold. One that this host lacks counts as holding zero.
 */
static int restore_msrs(const struct vcpu *vcpu, const struct msrs *saved, uint64_t tsc,
			struct error *err)
{
	struct msrs fresh = *saved, msrs = { 0 };
	if (msrs_get_present(vcpu, &fresh, err) < 0)
		return error_result(err);

	uint64_t deadline = 0;
	for (uint32_t i = 0, found = 0; i < saved->count; i++) {
		struct kvm_msr_entry entry = saved->entries[i];
		bool is_present = found < fresh.count && fresh.entries[found].index == entry.index;
		uint64_t held = is_present ? fresh.entries[found++].data : 0;
		if (entry.index == MSR_IA32_TSC_DEADLINE)
			deadline = entry.data;
		else if (entry.data != held && msrs_is_state(vcpu->machine, entry.index))
			msrs.entries[msrs.count++] = entry;
	}

	/*
	 * A timer that expired while the vCPU was being saved may be neither in the LAPIC nor in
	 * this register. A spare tick is harmless; a lost one is the last that the vCPU gets.
	 */
	msrs.entries[msrs.count++] = (struct kvm_msr_entry){
		.index = MSR_IA32_TSC_DEADLINE,
		.data = deadline ? deadline : tsc,
	};
	return msrs_set(vcpu, &msrs, err);
}

/* The caller has set CPUID and the TSC, against which KVM arms the deadline timer. */
int vcpu_restore(const struct vcpu *vcpu, struct state *state, uint64_t tsc, struct error *err)
{
	auto_free struct saved_vcpu *saved = saved_vcpu_new(vcpu->machine, err);
	if (!saved)
		return error_result(err);
	transfer(state, vcpu->index, saved);

	/*
	 * SREGS holds the APIC's mode, which the LAPIC's state depends on; the LAPIC holds the
	 * timer's mode, which the deadline depends on; and REGS clears pending exceptions.
	 */
	if (state_result(state, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_MP_STATE, &saved->mp_state, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_REGS, &saved->regs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_SREGS, &saved->sregs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_XSAVE, saved->xsave, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_XCRS, &saved->xcrs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_DEBUGREGS, &saved->debugregs, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_LAPIC, &saved->lapic, err) < 0 ||
	    restore_msrs(vcpu, &saved->msrs, tsc, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_VCPU_EVENTS, &saved->events, err) < 0)
		return error_result(err);
	return 0;
}
