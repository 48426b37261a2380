/* Puts a kernel, its initramfs and its boot parameters into guest RAM. Both files are untrusted. */
#pragma once

#include "machine/machine.h"

/* In each architecture's kernel.c, which uses the rest. *entry is where to start the kernel. */
int loader_load(struct guest_memory *memory, const struct boot_source *source, uint64_t *entry,
		struct error *err);

struct loaded_initrd {
	uint64_t address, size;
};

/* Reads `file_size` bytes of the kernel to `address`, where `size` bytes must be RAM. */
int loader_read(struct guest_memory *memory, uint64_t address, uint64_t size, int fd,
		uint64_t offset, uint64_t file_size, struct error *err);

/* Puts it as high as it can between `bottom` and `top`. With no `fd`, its size is 0. */
int loader_read_initrd(struct guest_memory *memory, int fd, uint64_t bottom, uint64_t top,
		       struct loaded_initrd *initrd, struct error *err);
