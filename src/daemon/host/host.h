/* What this daemon runs on: its store, the host's KVM, and the files installed beside it. */
#pragma once

#include "base/log.h"
#include "daemon/host/spec.h"
#include "store/store.h"

#define PROGRAM_VMM "vmfork-vmm"
#define PROGRAM_AGENT "vmfork-agent"
#define PROGRAM_CONVERT "vmfork-convert"
#define DEFAULT_KERNEL "vmlinux"
#define REFLINK_CURE "make a store that has them with `vmctl store create DIR --size 50G`"

/* Set before the second thread starts, and constant from then on. */
extern struct host {
	struct store store;
	char *program_dir;     /* Holds the programs above and the default kernel. */
	uint64_t own_after_ns; /* How long a family must go without a fork to become own. */
	bool is_verbose;
	bool has_no_spares;
	bool keeps_socket; /* The service manager owns the socket, so it stays after an exit. */
} host;

/* Returns /dev/kvm, or fails with ENOTSUP and what to do about it. */
int host_open_kvm(struct error *err);

/* Fails if the CPU has no virtualization: a KVM that works without it cannot run stock Linux. */
int host_check_hardware(struct error *err);

/* Fails if a VM with this spec cannot run here. */
int host_check(const struct spec *spec, struct error *err);

/* If the store has no reflinks: fails if they are `required`, and otherwise warns the client. */
int host_check_reflink(bool required, struct error *err);

int host_open_program(const char *name, struct error *err);
