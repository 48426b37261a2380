/* What in the host's kernel slows VMs down, for `vmctl doctor`. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct host_kernel {
	char release[65];
	bool has_nx_worker; /* kvm.nx_huge_pages is not "never". */
	bool favors_dynmods;
};

struct host_kernel kernel_describe(void);

/* Fails with the cure. */
int kernel_check(const struct host_kernel *kernel, struct error *err);
