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

/* Given reboot=panic_warm, a warm reset sets a panic apart from a reboot, in any kernel. */
static inline void machine_reset(struct machine *machine, bool warm)
{
	if (warm)
		machine->ops->fail(machine, "the guest's kernel panicked");
	machine->ops->power_off(machine);
}

/*
 * Each architecture's folder has these, and machine_boot(), machine_save(), machine_restore() and
 * machine_prefault().
 */

/* Returns the VM's descriptor. */
int arch_create_vm(struct machine *machine, int kvm, struct error *err);
/* The steps before and after the vCPUs are made. RAM is there for both. */
int arch_prepare(struct machine *machine, int kvm, struct error *err);
int arch_finish(struct machine *machine, struct error *err);

/* Returns false for an exit that it does not know. */
bool arch_handle_exit(struct vcpu *vcpu);
void arch_resume(const struct vcpu *vcpu);
uint64_t arch_program_counter(const struct vcpu *vcpu);
