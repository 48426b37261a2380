/*
 * VMMs that are started ahead of need. Starting one, creating its KVM machine and mapping its RAM
 * is most of a fork. The daemon keeps as many as a client asks for, and otherwise one for each
 * family that has lately been cloned, and one for each size of hibernated VM.
 */
#pragma once

#include "daemon/ops/new_vmm.h"
#include "daemon/vm/vm.h"

/* What a VM is cloned from: the inodes of a VM's or a snapshot's directory and RAM. Or zeros. */
struct spare_source {
	ino_t dir, base;
};

struct spare_source spare_source(int parent, const char *name);

/* Takes the spare that suits `spec` and `source` best, or else starts a VMM now. */
int spare_take(const struct spec *spec, struct spare_source source, struct new_vmm *vmm,
	       struct error *err);

/* Has a spare made in the background, for a VM like `vm`. That is a new clone, or has hibernated.
 */
void spare_expect(struct vm *vm, bool is_clone);

/*
 * Keeps `count` spares, with links if `spec` has a network, for clones of the VM or the snapshot
 * `name` in `parent`. They are not replaced when they are taken. Returns how many there are once
 * they are ready. A failure lets them all go.
 */
int spare_prewarm(int parent, const char *name, const struct spec *spec, uint32_t count,
		  struct error *err);

size_t spare_count(void);

/* Ends the spares. The caller has stopped all operations. */
void spare_shut_down(void);
