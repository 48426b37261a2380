/* A VMM process that has a KVM machine of some size, and belongs to no VM yet. */
#pragma once

#include "base/process.h"
#include "daemon/ram/premap.h"
#include "net/pool.h"

struct shape {
	uint32_t cpus;
	uint64_t memory;
};

struct new_vmm {
	struct process process;
	int socket;
	bool has_answered;     /* To VMM_CREATE. */
	struct premap *premap; /* What the VMM has mapped, or NULL. */
	struct link *link;     /* One that was made along with it, or NULL. */
};

#define NO_NEW_VMM ((struct new_vmm){ .process = NO_PROCESS, .socket = -1 })

/* Returns as soon as the process exists. */
int new_vmm_start(struct new_vmm *vmm, struct shape shape, struct error *err);

/* The same, but waits for the machine, and has it map `premap` unless that is NULL. */
int new_vmm_prepare(struct new_vmm *vmm, struct shape shape, struct premap *premap, bool with_link,
		    struct error *err);

void new_vmm_discard(struct new_vmm *vmm);
