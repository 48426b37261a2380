/* A KVM that takes all, and a machine for it. */
#pragma once

#include "../fuzz.h"
#include "machine/x86_64/x86.h"

#define MADE_UP_ARCH                                                                               \
	{                                                                                          \
		.cpuid = { 3, 0, { { 0x1 }, { 0x7 }, { 0xb } } }, .msr_count = 2, .msrs = {        \
			MSR_IA32_MISC_ENABLE,                                                      \
			MSR_IA32_TSC_DEADLINE                                                      \
		}                                                                                  \
	}

int __wrap_ioctl(int fd, unsigned long request, void *argument);

/* Reads as much of the argument as KVM would. */
int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	static char copy[sizeof(struct cpuid) + sizeof(struct msrs)];
	const struct msrs *msrs = argument;
	const struct cpuid *cpuid = argument;
	(void)fd;

	if (request == KVM_GET_MSRS || request == KVM_SET_MSRS) {
		require(msrs->count <= MAX_MSRS);
		return (int)msrs->count;
	}
	if (request == KVM_SET_CPUID2)
		require(cpuid->count <= MAX_CPUID_ENTRIES);
	if (_IOC_DIR(request) & _IOC_WRITE)
		memcpy(copy, argument, _IOC_SIZE(request));
	return 0;
}
