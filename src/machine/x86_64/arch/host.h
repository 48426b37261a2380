/* What the programs around the VMM need to know of the architecture. */
#pragma once

#include <cpuid.h>
#include <stddef.h>

/* As stored formats, images and `uname -m` name it. A guest also runs programs of the last. */
#define ARCHITECTURE "x86-64"
#define IMAGE_ARCHITECTURE "amd64"
#define UNAME_ARCHITECTURE "x86_64"
#define IMAGE_ARCHITECTURE_32 "386"

#define KERNEL_FORMATS "ELF or bzImage"
#define HOW_TO_GET_KVM "turn on virtualization and load kvm_intel or kvm_amd"

/*
 * The TSC's watchdog would wake an idle guest twice a second, and the host watches the TSC. Even
 * with pci=off, pci_arch_init() would log the lack of a bus as "Fatal".
 */
#define ARCH_CMDLINE " pci=off tsc=nowatchdog initcall_blacklist=pci_arch_init"

/* Why this host's KVM cannot run Linux, or NULL. */
static inline const char *why_no_linux(void)
{
	const unsigned vmx = 1U << 5, svm = 1U << 2;
	unsigned eax, ebx, ecx, edx;

	if ((__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & vmx) ||
	    (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & svm))
		return NULL;
	return "this CPU offers neither VMX nor SVM, so /dev/kvm is a software hypervisor such as "
	       "PVM, which cannot run Linux; turn on nested virtualization, or use the emulated "
	       "host of tools/lab";
}
