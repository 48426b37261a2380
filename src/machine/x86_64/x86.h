/* What the files of this folder share among themselves. */
#pragma once

#include "machine/internal.h"

/* cpuid.c */
#define BIT(n) (1U << (n))

enum cpuid_register {
	EAX,
	EBX,
	ECX,
	EDX,
	CPUID_REGISTERS
};

int cpuid_from_host(struct cpuid *cpuid, int kvm, uint32_t cpus, struct error *err);
int cpuid_apply(const struct cpuid *cpuid, const struct vcpu *vcpu, struct error *err);
/* A leaf that is absent is found as NULL, and read as 0. */
struct kvm_cpuid_entry2 *cpuid_find(struct cpuid *cpuid, uint32_t function, uint32_t index);
uint32_t *cpuid_register(struct kvm_cpuid_entry2 *entry, enum cpuid_register reg);
uint32_t cpuid_read(const struct cpuid *cpuid, uint32_t function, uint32_t index,
		    enum cpuid_register reg);

/* cpu_features.c */
#define AMD_SPECULATION_CONTROLS 0x0100d000U /* IBPB, IBRS, STIBP and SSBD, in leaf 0x80000008. */

struct feature_list {
	char text[400];
};

/* Names those that `wanted` has and `host` lacks. */
struct feature_list cpuid_missing_features(const struct cpuid *wanted, const struct cpuid *host);

/* cpu_model.c. Takes from the host's table what a guest is not to see. Level 0 is the host's. */
int cpu_model_apply(struct cpuid *cpuid, uint32_t level, struct error *err);
/* Fails, with the cause and any cure, if a guest that was shown `saved` cannot run on `host`. */
int cpu_model_check(const struct cpuid *saved, const struct cpuid *host, struct error *err);

/* msrs.c */
#define MSR_IA32_TSC 0x10
#define MSR_IA32_ARCH_CAPABILITIES 0x10a
#define MSR_IA32_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEF_TYPE 0x2ff
#define MSR_IA32_TSC_DEADLINE 0x6e0

struct msrs {
	uint32_t count;
	uint32_t padding;
	struct kvm_msr_entry entries[MAX_MSRS];
};

int msrs_list(struct machine *machine, int kvm, struct error *err);
int msrs_get(const struct vcpu *vcpu, struct msrs *msrs, struct error *err);
int msrs_set(const struct vcpu *vcpu, struct msrs *msrs, struct error *err);
/* Reads the registers that this vCPU has, and takes the others out of `msrs`. */
int msrs_get_present(const struct vcpu *vcpu, struct msrs *msrs, struct error *err);
/* Whether a saved register is any part of this guest's state. */
bool msrs_is_state(const struct machine *machine, uint32_t index);

/* vcpu_state.c */
int vcpu_save(const struct vcpu *vcpu, struct state *state, struct error *err);
int vcpu_restore(const struct vcpu *vcpu, struct state *state, uint64_t tsc, struct error *err);

/* acpi.c */
void acpi_write_tables(struct guest_memory *memory, uint32_t cpus, uint32_t virtio_slots);
