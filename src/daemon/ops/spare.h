/*
 * Where VMM processes come from. Starting one, creating its KVM machine and mapping its RAM is most
 * of a borrowed fork, and clones come in runs. So for a while after each the next VMM is kept
 * ready, or as many as a repeated burst took, and one for as long as a VM is hibernated.
 */
#pragma once

#include "daemon/ram/premap.h"
#include "daemon/vm/vm.h"

/* A VMM that has been sent VMM_CREATE. */
struct new_vmm {
	struct process process;
	int socket;
	bool has_answered;
	struct premap *premap; /* What the VMM has mapped, or NULL. */
};

/* Takes a spare that has the CPUs and memory of `spec`, or else starts a VMM now. */
int spare_take(const struct spec *spec, struct new_vmm *vmm, struct error *err);

/* Has spares like `vm` made in the background, in place of any others. It is a new clone, or has
 * hibernated. */
void spare_expect(struct vm *vm, bool is_clone);

/* Call these before and after making each clone, even if that fails. They measure bursts. */
void spare_begin_clone(void);
void spare_end_clone(bool has_network);

size_t spare_count(void);

/* Ends the spares. The caller has stopped all operations. */
void spare_shut_down(void);
