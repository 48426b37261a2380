/* ARM64's part of struct machine, and the calls that it adds to the VMM's seccomp filter. */
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

#define MAX_REGISTERS 1024

/* As struct kvm_reg_list. */
struct register_list {
	uint64_t count;
	uint64_t ids[MAX_REGISTERS];
};

struct arch_machine {
	int gic;
	struct register_list registers; /* The same for every vCPU. */
};

/* A line's number for KVM_IRQ_LINE. The GIC's shared interrupts start at 32. */
#define ARCH_IRQ(line) (KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (32 + (line)))

/* clang-format off */
#define ARCH_CALLS_ALWAYS \
	ANY(epoll_pwait), ANY(ppoll), IOCTL(KVM_GET_ONE_REG), IOCTL(KVM_SET_ONE_REG)
#define ARCH_CALLS_AT_FIRST \
	IOCTL(KVM_CREATE_DEVICE), IOCTL(KVM_ARM_PREFERRED_TARGET), IOCTL(KVM_ARM_VCPU_INIT), \
	IOCTL(KVM_ARM_VCPU_FINALIZE), IOCTL(KVM_GET_REG_LIST)
/* clang-format on */

#define ARCH_CAPABILITIES CAPABILITY(KVM_CAP_ARM_PSCI_0_2), CAPABILITY(KVM_CAP_ARM_VM_IPA_SIZE)
