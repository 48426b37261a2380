/*
 * The seccomp filter, which applies to every thread and is installed in two stages. make_filters.c
 * lists the allowed system calls. Any other call is blocked, and ends the VMM.
 */
#pragma once

#include "base/error.h"

/*
 * After a forbidden call, `end` is given a sentence that names the call. `end` runs in a signal
 * handler, and must not return.
 */
int filter_start(void (*end)(const char *reason), struct error *err);

/* Once the machine and its disks exist: forbids making another VM, vCPU, ring or thread. */
int filter_tighten(struct error *err);
