/* What the files of src/machine share among themselves. */
#pragma once

#include <sys/ioctl.h>

#include "machine/machine.h"

/* Makes an ioctl. On failure, the error names the request. */
#define kvm_call(fd, request, argument, err)                                                       \
	(ioctl(fd, request, argument) < 0 ? error_errno(err, #request) : 0)

/* vcpu.c */
int vcpu_create(struct vcpu *vcpu, struct machine *machine, uint32_t index, size_t run_size,
		struct error *err);

/* cpuid.c */
int cpuid_from_host(struct cpuid *cpuid, int kvm, uint32_t cpus, struct error *err);
int cpuid_apply(const struct cpuid *cpuid, const struct vcpu *vcpu, struct error *err);

/* cpu_features.c. Fails, naming the features, if `wanted` has one that `host` lacks. */
int cpuid_check_features(const struct cpuid *wanted, const struct cpuid *host, struct error *err);

/* msrs.c */
#define MSR_IA32_TSC 0x10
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

/* vcpu_state.c */
int vcpu_save(const struct vcpu *vcpu, struct state *state, struct error *err);
int vcpu_restore(const struct vcpu *vcpu, struct state *state, uint64_t tsc, struct error *err);

/* acpi.c */
void acpi_write_tables(struct guest_memory *memory, uint32_t cpus, uint32_t virtio_slots);
