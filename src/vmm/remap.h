/*
 * Frees a VM's private pages in the background after a capture. The capture has copied the private
 * pages of borrowed RAM to a frozen file, and mapping that file over them frees them. The cost
 * grows with the number of runs and pages, so the work is done after the capture's pause, in stops
 * of the guest too short to notice. Pages that the guest has written since the capture stay
 * private.
 */
#pragma once

#include "vmm/vmm.h"

struct remap {
	struct vmm *vmm;
	struct watch timer;
	int fd; /* The frozen file, or -1. */
	bool is_base;
	uint64_t *pages; /* A bitmap of the pages to map from `fd`. */
	uint64_t next;
};

int remap_init(struct remap *remap, struct vmm *vmm, int loop, struct error *err);

/*
 * Queues `runs` of the file `*fd` for mapping, or the whole file if `runs` is NULL. May take the
 * descriptor, and then sets *fd to -1. The file must hold what those pages held when writes were
 * last collected.
 */
int remap_add(struct remap *remap, int *fd, const struct page_runs *runs, struct error *err);

/*
 * Starts a timer that maps the queued pages bit by bit, then keeps the new mappings out of core
 * dumps, and later stops the tracking of writes. Call it after any change of mappings.
 */
void remap_schedule(struct remap *remap);

/* Maps all the queued pages now, and leaves the tracking of writes on. */
void remap_finish(struct remap *remap);
