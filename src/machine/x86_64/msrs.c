/* Which model-specific registers are part of a vCPU's state, and access to them. */
#include <string.h>

#include "base/util.h"
#include "x86.h"

struct msr_range {
	uint32_t first;
	uint32_t last;
};

/* KVM lists these, but the guest is not offered them or they are handled apart. */
static const struct msr_range left_out[] = {
	{ MSR_IA32_TSC, MSR_IA32_TSC },
	{ 0x9e, 0x9e },		    /* SMBASE */
	{ 0x345, 0x345 },	    /* The performance counters' capabilities */
	{ 0x480, 0x493 },	    /* VMX capabilities */
	{ 0x40000000, 0x400001ff }, /* Hyper-V */
	{ 0xc0000104, 0xc0000104 }, /* SVM's TSC ratio */
};

/* KVM emulates the MTRRs, but does not list them. */
static const struct msr_range unlisted[] = {
	{ 0x200, 0x20f },
	{ 0x250, 0x250 },
	{ 0x258, 0x259 },
	{ 0x268, 0x26f },
	{ MSR_MTRR_DEF_TYPE, MSR_MTRR_DEF_TYPE },
};
#define UNLISTED_COUNT 28

#define FEATURE_ARCH_CAPABILITIES BIT(29)

static bool is_left_out(uint32_t index)
{
	for (size_t i = 0; i < ARRAY_SIZE(left_out); i++)
		if (index >= left_out[i].first && index <= left_out[i].last)
			return true;
	return false;
}

bool msrs_is_state(const struct machine *machine, uint32_t index)
{
	if (index == MSR_IA32_ARCH_CAPABILITIES)
		return cpuid_read(&machine->arch.cpuid, 0x7, 0, EDX) & FEATURE_ARCH_CAPABILITIES;
	return !is_left_out(index);
}

int msrs_list(struct machine *machine, int kvm, struct error *err)
{
	struct {
		uint32_t count;
		uint32_t indices[MAX_MSRS - UNLISTED_COUNT];
	} list = { .count = ARRAY_SIZE(list.indices) };

	if (kvm_call(kvm, KVM_GET_MSR_INDEX_LIST, &list, err) < 0)
		return error_result(err);

	for (uint32_t i = 0; i < list.count; i++)
		if (!is_left_out(list.indices[i]))
			machine->arch.msrs[machine->arch.msr_count++] = list.indices[i];
	for (size_t i = 0; i < ARRAY_SIZE(unlisted); i++)
		for (uint32_t index = unlisted[i].first; index <= unlisted[i].last; index++)
			machine->arch.msrs[machine->arch.msr_count++] = index;
	return 0;
}

/* KVM stops at the first register that it refuses, and returns how many went before. */
static int transfer(const struct vcpu *vcpu, unsigned long request, const char *verb,
		    struct msrs *msrs, struct error *err)
{
	int done = ioctl(vcpu->fd, request, msrs);
	if (done < 0)
		return error_errno(err, "KVM could not %s the MSRs", verb);
	if ((uint32_t)done < msrs->count)
		return error_set(err, ENOTSUP, "KVM refused to %s MSR %#x", verb,
				 msrs->entries[done].index);
	return 0;
}

int msrs_get(const struct vcpu *vcpu, struct msrs *msrs, struct error *err)
{
	return transfer(vcpu, KVM_GET_MSRS, "read", msrs, err);
}

int msrs_set(const struct vcpu *vcpu, struct msrs *msrs, struct error *err)
{
	return transfer(vcpu, KVM_SET_MSRS, "write", msrs, err);
}

/*
 * KVM's list is of what any guest might have. Before Linux 6.3 it refuses to read those that this
 * one lacks, such as Intel's performance counters. A saved list may also be another host's.
 */
int msrs_get_present(const struct vcpu *vcpu, struct msrs *msrs, struct error *err)
{
	struct msrs rest = *msrs;

	for (msrs->count = 0; rest.count > 0;) {
		int done = ioctl(vcpu->fd, KVM_GET_MSRS, &rest);
		if (done < 0)
			return error_errno(err, "KVM could not read the MSRs");
		memcpy(msrs->entries + msrs->count, rest.entries, done * sizeof(rest.entries[0]));
		msrs->count += (uint32_t)done;

		uint32_t passed = MIN((uint32_t)done + 1, rest.count);
		rest.count -= passed;
		memmove(rest.entries, rest.entries + passed, rest.count * sizeof(rest.entries[0]));
	}
	return 0;
}
