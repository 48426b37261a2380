/* Finds which pages of its RAM a guest has used and written, from its VMM's /proc/PID/pagemap. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Where a VMM has its guest's RAM mapped. */
struct mapping {
	pid_t pid;
	uint64_t address;
	uint64_t pages;
};

/* Marks the VMM's private copies in `private`, and all its pages in `used` unless that is NULL. */
int pagemap_mark(struct mapping mapping, uint64_t *private, uint64_t *used, struct error *err);

/* Sampling reads 2 MiB for each GiB of RAM, so it goes no further than 16 GiB. */
#define MAX_SAMPLED_PAGES (UINT64_C(4) << 20)

/* Samples are taken after `first_ms`, and then at doubling intervals up to `last_ms`. */
struct sample_job {
	struct mapping mapping;
	int first_ms, last_ms;
	/* A sample with more pages than this ends the job, and is not used. 0 is no limit. */
	uint64_t max_written, max_used;
	/*
	 * Called once, with the last usable sample or NULL: the bitmap of the written pages
	 * followed by that of the used pages, in one allocation that the callee frees.
	 */
	void (*done)(void *context, uint64_t *sample, uint64_t pages);
	void *context;
};

/* Learns in the background which pages a guest that has just started touches. */
void pagemap_sample(struct sample_job job);
