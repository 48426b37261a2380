/* What the host offers: its KVM, and the files that are installed beside the daemon. */
#pragma once

#include "daemon/host/daemon.h"
#include "daemon/host/spec.h"

#define PROGRAM_VMM "vmfork-vmm"
#define PROGRAM_AGENT "vmfork-agent"
#define PROGRAM_CONVERT "vmfork-convert"
#define DEFAULT_KERNEL "vmlinux"

/* Returns /dev/kvm, or fails with ENOTSUP and what to do about it. */
int host_open_kvm(struct error *err);

/* Fails if the CPU has no virtualization: a KVM that works without it cannot run stock Linux. */
int host_check_hardware(struct error *err);

/* Whether a VM of this kind can run here. */
int host_check(const struct daemon *daemon, const struct spec *spec, struct error *err);

int host_open_program(const struct daemon *daemon, const char *name, struct error *err);
