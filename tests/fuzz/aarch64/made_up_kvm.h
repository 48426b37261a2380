/* A KVM that takes all, and a machine for it. */
#pragma once

#include "../fuzz.h"
#include "machine/aarch64/arm.h"

#define MADE_UP_ARCH                                                                               \
	{                                                                                          \
		.registers = {                                                                     \
			3,                                                                         \
			{ CORE_REGISTER(pc), KVM_REG_ARM64_SVE_ZREG(0, 0), KVM_REG_ARM_TIMER_CNT } \
		}                                                                                  \
	}

int __wrap_ioctl(int fd, unsigned long request, void *argument);

/* Reads as much of a register as KVM would. */
int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	static char copy[1 << 15];
	const struct kvm_one_reg *reg = argument;
	const void *value;
	(void)fd;

	if (request == KVM_SET_ONE_REG) {
		memcpy((void *)&value, &reg->addr, sizeof(reg->addr));
		memcpy(copy, value, KVM_REG_SIZE(reg->id));
	}
	return 0;
}
