/* Which of the host's features a guest boots with, and whether a saved guest can run here. */
#include "base/util.h"
#include "x86.h"

#define XSTATE_TILE_CONFIG 17
#define XSTATE_TILE_DATA 18
#define FEATURES_AMX (BIT(22) | BIT(24) | BIT(25))
#define XSAVE_LEGACY_SIZE 576
#define FIRST_EXTENDED_XSTATE 2
#define VIRTUAL_ADDRESS_BITS 48

/*
 * What a level shows of each register. `needed` is from the x86-64 psABI. `kept` is what KVM
 * emulates, what the kernel uses and all CPUs of the level have, and the controls of speculation,
 * without which a guest could not defend itself.
 */
static const struct level_bits {
	uint32_t level;
	uint32_t function, index;
	enum cpuid_register reg;
	uint32_t needed, kept;
} levels[] = {
	/* sse3, ssse3, cx16, sse4_1, sse4_2, popcnt; x2apic, tsc_deadline_timer, hypervisor */
	{ 2, 0x1, 0, ECX, 0x00982201, 0x81200000 },
	{ 2, 0x1, 0, EDX, 0, 0x178bfbff },
	/* tsc_adjust */
	{ 2, 0x7, 0, EBX, 0, 0x00000002 },
	{ 2, 0x7, 0, ECX },
	/* md_clear, spec_ctrl, intel_stibp, spec_ctrl_ssbd */
	{ 2, 0x7, 0, EDX, 0, 0x8c000400 },
	{ 2, 0x7, 0, EAX },
	/* lahf_lm; cmp_legacy, cr8_legacy, topoext */
	{ 2, 0x80000001, 0, ECX, 0x00000001, 0x00400012 },
	/* AMD's copies of leaf 1, syscall, nx, rdtscp, lm */
	{ 2, 0x80000001, 0, EDX, 0, 0x2993fbff },
	{ 2, 0x80000008, 0, EBX, 0, AMD_SPECULATION_CONTROLS },

	/* fma, movbe, xsave, avx, f16c */
	{ 3, 0x1, 0, ECX, 0x34401000 },
	/* bmi1, avx2, bmi2; fsgsbase, smep */
	{ 3, 0x7, 0, EBX, 0x00000128, 0x00000081 },
	/* The state of x87, SSE and AVX; xsaveopt */
	{ 3, 0xd, 0, EAX, 0x00000007 },
	{ 3, 0xd, 0, EDX },
	{ 3, 0xd, 1, EAX, 0, 0x00000001 },
	{ 3, 0xd, 1, ECX },
	{ 3, 0xd, 1, EDX },
	/* abm */
	{ 3, 0x80000001, 0, ECX, 0x00000020 },
};

/* A leaf that is not named here may announce anything, so it is left out. */
static bool level_has_leaf(uint32_t level, const struct kvm_cpuid_entry2 *entry)
{
	switch (entry->function) {
	case 0x0 ... 0x2:
	case 0x4:
	case 0x6:
	case 0xb:
	case 0x40000000 ... 0x40000001:
	case 0x80000000 ... 0x80000008:
	case 0x8000001d ... 0x8000001e:
		return true;
	case 0x7:
		return entry->index == 0;
	case 0xd:
		return level >= 3 && entry->index <= FIRST_EXTENDED_XSTATE;
	default:
		return false;
	}
}

static void limit_to_level(struct kvm_cpuid_entry2 *entry, uint32_t level)
{
	uint32_t masks[CPUID_REGISTERS] = { 0 }, named = 0;

	for (const struct level_bits *row = levels; row < levels + ARRAY_SIZE(levels); row++) {
		if (row->function != entry->function || row->index != entry->index)
			continue;
		named |= BIT(row->reg);
		masks[row->reg] |= row->level <= level ? row->needed | row->kept : 0;
	}
	for (enum cpuid_register reg = EAX; reg < CPUID_REGISTERS; reg++)
		if (named & BIT(reg))
			*cpuid_register(entry, reg) &= masks[reg];
	if (entry->function == 0x80000008)
		entry->eax = (entry->eax & ~0xff00U) | VIRTUAL_ADDRESS_BITS << 8;
}

/* Returns whether the host lacks none of the level's features. Otherwise `list` names those. */
static bool has_level(const struct cpuid *host, uint32_t level, struct feature_list *list)
{
	struct cpuid wanted = { 0 };

	for (const struct level_bits *row = levels; row < levels + ARRAY_SIZE(levels); row++) {
		if (row->level > level)
			continue;
		if (!cpuid_find(&wanted, row->function, row->index))
			wanted.entries[wanted.count++] =
				(struct kvm_cpuid_entry2){ row->function, row->index };
		*cpuid_register(cpuid_find(&wanted, row->function, row->index), row->reg) |=
			row->needed;
	}
	*list = cpuid_missing_features(&wanted, host);
	return !list->text[0];
}

/*
 * KVM offers AMX's tile data only to a process that has asked for it, which a VMM does not. Before
 * Linux 6.4 it still offers the tile configuration, and then refuses the guest's XSETBV for having
 * the one without the other.
 */
static void hide_amx(struct cpuid *cpuid)
{
	struct kvm_cpuid_entry2 *features = cpuid_find(cpuid, 0x7, 0);
	struct kvm_cpuid_entry2 *states = cpuid_find(cpuid, 0xd, 0);

	if (features)
		features->edx &= ~FEATURES_AMX;
	if (states)
		states->eax &= ~(BIT(XSTATE_TILE_CONFIG) | BIT(XSTATE_TILE_DATA));
}

/* The size of an XSAVE area with every component that is left. KVM keeps the other sizes. */
static void fit_xsave_size(struct cpuid *cpuid)
{
	struct kvm_cpuid_entry2 *states = cpuid_find(cpuid, 0xd, 0);
	if (!states || !states->eax)
		return;

	states->ecx = XSAVE_LEGACY_SIZE;
	for (uint32_t i = FIRST_EXTENDED_XSTATE; i < 32; i++) {
		const struct kvm_cpuid_entry2 *part = cpuid_find(cpuid, 0xd, i);
		if (part && states->eax & BIT(i))
			states->ecx = MAX(states->ecx, part->ebx + part->eax);
	}
}

int cpu_model_apply(struct cpuid *cpuid, uint32_t level, struct error *err)
{
	struct feature_list missing;
	if (level && !has_level(cpuid, level, &missing))
		return error_set(
			err, ENOTSUP,
			"this CPU is not x86-64-v%u, as it lacks %s; choose another --cpu-model",
			level, missing.text);

	uint32_t kept = 0;
	for (uint32_t i = 0; level && i < cpuid->count; i++) {
		if (!level_has_leaf(level, &cpuid->entries[i]))
			continue;
		cpuid->entries[kept] = cpuid->entries[i];
		limit_to_level(&cpuid->entries[kept++], level);
	}
	cpuid->count = level ? kept : cpuid->count;
	hide_amx(cpuid);
	fit_xsave_size(cpuid);
	return 0;
}

static bool same_vendor(const struct cpuid *a, const struct cpuid *b)
{
	for (enum cpuid_register reg = EBX; reg < CPUID_REGISTERS; reg++)
		if (cpuid_read(a, 0, 0, reg) != cpuid_read(b, 0, 0, reg))
			return false;
	return true;
}

int cpu_model_check(const struct cpuid *saved, const struct cpuid *host, struct error *err)
{
	if (!same_vendor(saved, host))
		return error_set(err, ENOTSUP,
				 "it was saved on a CPU of another vendor, and runs only on those");

	struct feature_list ignored, missing = cpuid_missing_features(saved, host);
	if (!missing.text[0])
		return 0;
	error_format(err, ENOTSUP, "it was saved on a CPU with features that this one lacks: %s",
		     missing.text);

	/* The cure is the highest level that this host has, if the guest was shown more than that.
	 */
	for (uint32_t level = MAX_CPU_LEVEL; level >= MIN_CPU_LEVEL; level--) {
		struct cpuid limited = *saved;
		if (has_level(host, level, &ignored) &&
		    cpu_model_apply(&limited, level, &(struct error){ 0 }) == 0 &&
		    !cpuid_missing_features(&limited, host).text[0])
			return error_set(
				err, ENOTSUP,
				"it was saved on a CPU with features that this one lacks: %s; "
				"a VM that is run with --cpu-model x86-64-v%u can move here",
				missing.text, level);
	}
	return error_result(err);
}
