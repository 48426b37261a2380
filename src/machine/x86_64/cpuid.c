/* The CPU that the guest sees: the host's features, as one socket of single-threaded cores. */
#include <asm/kvm_para.h>
#include <string.h>

#include "base/util.h"
#include "x86.h"

#define LEAF_FEATURES 0x1
#define LEAF_CACHES 0x4
#define LEAF_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_EXT_FEATURES 0x80000001
#define LEAF_EXT_SIZES 0x80000008
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_PMU 0x80000022

#define FEATURE_VMX BIT(5)
#define FEATURE_PDCM BIT(15)
#define FEATURE_TSC_DEADLINE BIT(24)
#define FEATURE_HYPERVISOR BIT(31)
#define FEATURE_HTT BIT(28)
#define EXT_FEATURE_SVM BIT(2)
#define EXT_FEATURE_PERFCTR_CORE BIT(23)

struct kvm_cpuid_entry2 *cpuid_find(struct cpuid *cpuid, uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < cpuid->count; i++)
		if (cpuid->entries[i].function == function && cpuid->entries[i].index == index)
			return &cpuid->entries[i];
	return NULL;
}

uint32_t *cpuid_register(struct kvm_cpuid_entry2 *entry, enum cpuid_register reg)
{
	return (uint32_t *[]){ &entry->eax, &entry->ebx, &entry->ecx, &entry->edx }[reg];
}

uint32_t cpuid_read(const struct cpuid *cpuid, uint32_t function, uint32_t index,
		    enum cpuid_register reg)
{
	struct kvm_cpuid_entry2 *entry = cpuid_find((struct cpuid *)cpuid, function, index);
	return entry ? *cpuid_register(entry, reg) : 0;
}

static void set_bits(uint32_t *reg, unsigned first, unsigned count, uint32_t value)
{
	uint32_t mask = (BIT(count) - 1) << first;
	*reg = (*reg & ~mask) | (value << first & mask);
}

/* How many bits of an APIC id number the cores. */
static uint32_t core_bits(uint32_t cpus)
{
	return cpus > 1 ? 32 - (uint32_t)__builtin_clz(cpus - 1) : 0;
}

/* Hides what has state that is not saved: nested guests, counters, page faults in flight. */
static void adjust(struct kvm_cpuid_entry2 *entry, uint32_t cpus)
{
	switch (entry->function) {
	case LEAF_FEATURES:
		set_bits(&entry->ebx, 16, 8, cpus);
		entry->ecx &= ~(FEATURE_VMX | FEATURE_PDCM);
		entry->ecx |= FEATURE_TSC_DEADLINE | FEATURE_HYPERVISOR;
		entry->edx |= FEATURE_HTT;
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		if ((entry->eax & 0x1f) == 0)
			break;
		/* The third level is shared by all, the others by none. */
		set_bits(&entry->eax, 14, 12, (entry->eax >> 5 & 7) >= 3 ? cpus - 1 : 0);
		if (entry->function == LEAF_CACHES)
			set_bits(&entry->eax, 26, 6, cpus - 1);
		break;
	case LEAF_PMU:
	case LEAF_AMD_PMU:
	case LEAF_AMD_TOPOLOGY:
		entry->eax = entry->ebx = entry->ecx = entry->edx = 0;
		break;
	case KVM_CPUID_FEATURES:
		entry->eax &= ~(BIT(KVM_FEATURE_ASYNC_PF) | BIT(KVM_FEATURE_ASYNC_PF_VMEXIT) |
				BIT(KVM_FEATURE_ASYNC_PF_INT));
		break;
	case LEAF_EXT_FEATURES:
		entry->ecx &= ~(EXT_FEATURE_SVM | EXT_FEATURE_PERFCTR_CORE);
		break;
	case LEAF_EXT_SIZES:
		set_bits(&entry->ecx, 0, 8, cpus - 1);
		set_bits(&entry->ecx, 12, 4, core_bits(cpus));
		break;
	default:
		break;
	}
}

static void add_topology(struct cpuid *cpuid, uint32_t cpus)
{
	const struct kvm_cpuid_entry2 levels[] = {
		{ .index = 0, .eax = 0, .ebx = 1, .ecx = 1 << 8 }, /* Threads. */
		{ .index = 1, .eax = core_bits(cpus), .ebx = cpus, .ecx = 2 << 8 | 1 }, /* Cores. */
		{ .index = 2, .ecx = 2 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		struct kvm_cpuid_entry2 *entry = &cpuid->entries[cpuid->count++];
		*entry = levels[i];
		entry->function = LEAF_TOPOLOGY;
		entry->flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
	}
}

int cpuid_from_host(struct cpuid *cpuid, int kvm, uint32_t cpus, struct error *err)
{
	cpuid->count = MAX_CPUID_ENTRIES - 3; /* Room for add_topology(). */
	if (kvm_call(kvm, KVM_GET_SUPPORTED_CPUID, cpuid, err) < 0)
		return error_result(err);

	uint32_t kept = 0;
	for (uint32_t i = 0; i < cpuid->count; i++) {
		struct kvm_cpuid_entry2 entry = cpuid->entries[i];
		if (entry.function == LEAF_TOPOLOGY || entry.function == LEAF_TOPOLOGY_V2)
			continue;
		adjust(&entry, cpus);
		cpuid->entries[kept++] = entry;
	}
	cpuid->count = kept;
	add_topology(cpuid, cpus);
	return 0;
}

int cpuid_apply(const struct cpuid *cpuid, const struct vcpu *vcpu, struct error *err)
{
	struct cpuid own = *cpuid;

	for (uint32_t i = 0; i < own.count; i++) {
		struct kvm_cpuid_entry2 *entry = &own.entries[i];
		if (entry->function == LEAF_FEATURES)
			set_bits(&entry->ebx, 24, 8, vcpu->index);
		else if (entry->function == LEAF_TOPOLOGY)
			entry->edx = vcpu->index;
		else if (entry->function == LEAF_AMD_TOPOLOGY)
			entry->eax = entry->ebx = vcpu->index;
	}
	return kvm_call(vcpu->fd, KVM_SET_CPUID2, &own, err);
}
