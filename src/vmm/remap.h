/*
 * What a capture leaves for later. A borrower's private pages are in a frozen file by then, and
 * mapping that in their place frees them. It takes a step for each run and page, so it is done
 * after the pause, in stops too short to notice. What the guest has written since stays private.
 */
#pragma once

#include "vmm/vmm.h"

struct remap {
	struct vmm *vmm;
	struct watch timer;
	int fd; /* The frozen file, or -1. */
	bool is_base;
	uint64_t *pages; /* Those to map from it. */
	uint64_t next;
};

int remap_init(struct remap *remap, struct vmm *vmm, int loop, struct error *err);

/*
 * Adds runs of `*fd`, which it may take, or with no `runs` all of it. The file must hold what they
 * held when writes were last collected.
 */
int remap_add(struct remap *remap, int *fd, const struct page_runs *runs, struct error *err);

/* Does that in the background, tidies up after any change of mappings, and later stops tracking. */
void remap_schedule(struct remap *remap);

/* Does what is left of it now, and goes on tracking. */
void remap_finish(struct remap *remap);
