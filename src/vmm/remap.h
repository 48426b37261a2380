/*
 * Frees a VM's private pages some seconds after its last capture. A capture copies the private
 * pages of borrowed RAM to a frozen file, and mapping that file over them frees them. Until then
 * the guest can rewrite them without a copy, and KVM's dirty log tells the next capture what has
 * changed. The mapping is done in stops of the guest that are too short to notice.
 *
 * Borrowed RAM becomes own in the same stops, because freeing all its private pages at once is
 * slow.
 */
#pragma once

#include <sys/queue.h>

#include "vmm/vmm.h"

struct remap {
	struct vmm *vmm;
	struct watch timer;
	/*
	 * Newest first. A page is queued for one file at most, which holds the page's contents
	 * unless the page is marked in memory.dirty.
	 */
	LIST_HEAD(, remap_file) files;
	bool is_adding; /* The newest file is that of the capture under way. */
	unsigned passes;
	uint64_t least_overhead_ns; /* Of the stops since remap_schedule(), or 0. */

	/* The file of own RAM, until all of it is mapped. No other is queued meanwhile. */
	int own_fd;
	uint32_t owned_pages;
};

int remap_init(struct remap *remap, struct vmm *vmm, int loop, struct error *err);

/*
 * Queues `runs` of the file `*fd` for mapping, or the whole file if `runs` is NULL. May take the
 * descriptor, and then sets *fd to -1. The file must hold what those pages held when writes were
 * last collected, and all calls until the next collection must be for that file.
 */
int remap_add(struct remap *remap, int *fd, const struct page_runs *runs, struct error *err);

/*
 * Has the file `*fd`, which it takes, become own RAM. It must hold what RAM held when writes were
 * last collected. The mode changes now, but the file lacks the guest's later writes until it is all
 * mapped. So call remap_finish_owning() before anything reads it, or collects writes again.
 */
int remap_own(struct remap *remap, int *fd, struct error *err);
int remap_finish_owning(struct remap *remap, struct error *err);

/* Takes the pages of memory.dirty off the queue. Call it before that bitmap is cleared. */
void remap_forget_dirty(struct remap *remap);
void remap_forget_all(struct remap *remap);

/*
 * Starts a timer that maps the queued pages bit by bit, then keeps the new mappings out of core
 * dumps, and stops the tracking of writes. Call it after any change of mappings.
 */
void remap_schedule(struct remap *remap);
void remap_postpone(struct remap *remap);
