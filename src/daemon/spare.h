/*
 * Where VMM processes come from. Starting one and creating its KVM machine is half of a borrowed
 * fork, and clones come in runs, so for a while after each the next VMM is kept ready.
 */
#pragma once

#include "base/process.h"
#include "daemon/spec.h"

/* A VMM that has been sent VMM_CREATE, and whose answer has not been read. */
struct new_vmm {
	struct process process;
	int socket;
};

/* The spare if it has the CPUs and memory of `spec`, or else one that starts now. */
int spare_take(const struct daemon *daemon, const struct spec *spec, struct new_vmm *vmm,
	       struct error *err);

/* Has a spare made in the background, in place of any other. */
void spare_expect(const struct daemon *daemon, const struct spec *spec);

/* Ends the spare. The caller holds the exit gate for writing. */
void spare_shut_down(void);
