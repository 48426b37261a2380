/*
 * Where VMM processes come from. Starting one, creating its KVM machine and mapping its RAM is most
 * of a borrowed fork, and clones come in runs. So for a while after each the next VMM is kept
 * ready, or as many as a repeated burst took, and one for as long as a VM is hibernated.
 */
#pragma once

#include "daemon/ram/primer.h"
#include "daemon/vm/vm.h"

/* A VMM that has been sent VMM_CREATE. */
struct new_vmm {
	struct process process;
	int socket;
	bool has_answered;
	struct primer *primer; /* What it has mapped, or NULL. */
};

/* A spare that has the CPUs and memory of `spec`, or else one that starts now. */
int spare_take(const struct daemon *daemon, const struct spec *spec, struct new_vmm *vmm,
	       struct error *err);

/* Has spares like `vm`, a new clone or a sleeper, made in the background, in place of any others.
 */
void spare_expect(struct vm *vm);

/* Around the making of each clone, whatever comes of it. */
void spare_begin_clone(void);
void spare_end_clone(bool has_network);

size_t spare_count(void);

/* Ends the spares. The caller holds the exit gate for writing. */
void spare_shut_down(void);
