/* Puts a kernel, its initramfs and its boot parameters into guest RAM. Both files are untrusted. */
#pragma once

#include "machine/machine.h"

/* *entry is where to start the kernel, by the 64-bit Linux boot protocol. */
int loader_load(struct guest_memory *memory, const struct boot_source *source, uint64_t *entry,
		struct error *err);
