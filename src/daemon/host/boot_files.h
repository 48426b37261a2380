/* The kernel, initramfs and command line with which a VM boots. */
#pragma once

#include "daemon/host/spec.h"
#include "wire/vmm_protocol.h"

/* `dir` is the VM's directory. */
int boot_open_kernel(const struct spec *spec, int dir, struct error *err);

/* The agent's archive, then the user's. It is empty if there is neither. */
int boot_make_initramfs(const struct spec *spec, int dir, struct error *err);

int boot_make_cmdline(const struct spec *spec, char cmdline[VM_MAX_CMDLINE], struct error *err);
