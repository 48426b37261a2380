/* What the programs around the VMM need to know of the architecture. */
#pragma once

#include <stddef.h>

/* As stored formats, images and `uname -m` name it. Few CPUs run 32-bit programs. */
#define ARCHITECTURE "arm64"
#define IMAGE_ARCHITECTURE "arm64"
#define UNAME_ARCHITECTURE "aarch64"
#define IMAGE_ARCHITECTURE_32 IMAGE_ARCHITECTURE

#define KERNEL_FORMATS "Image"
#define HOW_TO_GET_KVM "boot Linux at EL2, which in a VM takes nested virtualization"

#define ARCH_CMDLINE ""

/* Why this host's KVM cannot run Linux, or NULL. */
static inline const char *why_no_linux(void)
{
	return NULL;
}
