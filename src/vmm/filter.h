/*
 * The seccomp filter, in two stages, for every thread. make_filters.c has the lists. A call that is
 * not allowed is not made, and ends the VMM.
 */
#pragma once

#include "base/error.h"

/* `end` gets a sentence that names the call. It runs in a signal handler, and does not return. */
int filter_start(void (*end)(const char *reason), struct error *err);

/* Once the machine and its disks exist: forbids making another VM, vCPU, ring or thread. */
int filter_tighten(struct error *err);
