/* The PC's part of struct machine, and the calls that it adds to the VMM's seccomp filter. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#ifndef KVM_PRE_FAULT_MEMORY
struct kvm_pre_fault_memory {
	uint64_t gpa, size, flags, padding[5];
};
#define KVM_PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct kvm_pre_fault_memory)
#endif

#define MAX_CPUID_ENTRIES 256
#define MAX_MSRS 512

struct cpuid {
	uint32_t count;
	uint32_t padding;
	struct kvm_cpuid_entry2 entries[MAX_CPUID_ENTRIES];
};

struct arch_machine {
	bool has_prefaulted;
	struct cpuid cpuid; /* The same for every vCPU, except for the APIC id. */
	uint32_t xsave_size;
	uint32_t msr_count;
	uint32_t msrs[MAX_MSRS]; /* The numbers of the MSRs that are saved. */
};

/* A line's number for KVM_IRQ_LINE. */
#define ARCH_IRQ(line) (line)

/* clang-format off */
#define ARCH_CALLS_ALWAYS \
	ANY(epoll_wait), ANY(poll), IOCTL(KVM_KVMCLOCK_CTRL), IOCTL(KVM_SET_CPUID2), \
	IOCTL(KVM_GET_CLOCK), IOCTL(KVM_SET_CLOCK), \
	IOCTL(KVM_GET_DEBUGREGS), IOCTL(KVM_SET_DEBUGREGS), \
	IOCTL(KVM_GET_IRQCHIP), IOCTL(KVM_SET_IRQCHIP), \
	IOCTL(KVM_GET_LAPIC), IOCTL(KVM_SET_LAPIC), \
	IOCTL(KVM_GET_MSRS), IOCTL(KVM_SET_MSRS), \
	IOCTL(KVM_GET_REGS), IOCTL(KVM_SET_REGS), \
	IOCTL(KVM_GET_SREGS), IOCTL(KVM_SET_SREGS), \
	IOCTL(KVM_GET_TSC_KHZ), IOCTL(KVM_SET_TSC_KHZ), \
	IOCTL(KVM_GET_XCRS), IOCTL(KVM_SET_XCRS), \
	IOCTL(KVM_GET_XSAVE2), IOCTL(KVM_SET_XSAVE)
#define ARCH_CALLS_AT_FIRST \
	IOCTL(KVM_GET_SUPPORTED_CPUID), IOCTL(KVM_GET_MSR_INDEX_LIST), IOCTL(KVM_CREATE_IRQCHIP), \
	IOCTL(KVM_SET_TSS_ADDR), IOCTL(KVM_PRE_FAULT_MEMORY)
/* clang-format on */

#define ARCH_CAPABILITIES                                                                          \
	CAPABILITY(KVM_CAP_TSC_DEADLINE_TIMER), CAPABILITY(KVM_CAP_VCPU_ATTRIBUTES),               \
		CAPABILITY(KVM_CAP_XSAVE2), CAPABILITY(KVM_CAP_READONLY_MEM)
