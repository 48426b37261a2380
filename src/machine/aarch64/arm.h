/* What the files of this folder share among themselves. */
#pragma once

#include <stddef.h>

#include "machine/internal.h"
#include "machine/loader.h"

#define CORE_REGISTER(name)                                                                        \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.name))

/* The affinity that KVM gives a vCPU: an SGI can name only 16 in a cluster. */
static inline uint64_t vcpu_affinity(uint32_t index)
{
	return index / 16 << 8 | index % 16;
}

/* registers.c */
int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct error *err);
int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct error *err);
int registers_save(const struct vcpu *vcpu, struct state *state, struct error *err);
int registers_restore(const struct vcpu *vcpu, struct state *state, struct error *err);

/* gic.c. gic_create() comes before the vCPUs are made, and gic_start() after. */
int gic_create(struct machine *machine, struct error *err);
int gic_start(const struct machine *machine, struct error *err);
/* Saves or restores, as `state` says. */
int gic_transfer(const struct machine *machine, struct state *state, struct error *err);

/* device_tree.c */
int device_tree_write(const struct guest_memory *memory, const struct boot_source *source,
		      struct loaded_initrd initrd, struct error *err);
