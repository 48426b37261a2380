/*
 * The frozen RAM of the last clone, which spare VMMs map ahead of need. The next clone is likely to
 * have the same files, or those and one more layer. Any thread may hold a reference.
 */
#pragma once

#include "daemon/ram/frozen.h"
#include "daemon/ram/pagemap.h"

struct premap {
	unsigned references;
	struct frozen frozen;
	uint64_t *prefault; /* A sample_job's bitmaps of what a clone touched, or NULL. */
	bool is_sampled;    /* A clone has been sampled, or is being sampled. */
};

/* Opens the frozen RAM in `dir`, or returns NULL. Reuses `likely` if that has the same files. */
struct premap *premap_open(int dir, uint64_t size, struct premap *likely);

/* Opens RAM whose top layer is still being written, or returns NULL. */
struct premap *premap_open_draft(struct draft_layer draft, uint64_t size, struct error *err);

struct premap *premap_ref(struct premap *premap);
void premap_unref(struct premap **pointer);

/* Has a spare VMM map the files, and fault in the pages that clones are known to touch. */
int premap_apply(const struct premap *premap, int vmm, struct error *err);

/*
 * Samples a clone that has just started from these files, unless another has been sampled. The
 * snapshot of that name keeps the sample too.
 */
void premap_learn(struct premap *premap, struct mapping clone, const char *snapshot);

/* Opens a snapshot's RAM with the sample that it keeps. NULL if it has none, or `had` is as good.
 */
struct premap *premap_open_learned(int snapshot, uint64_t size, struct premap *had);
