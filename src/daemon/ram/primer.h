/*
 * The frozen RAM of the last clone, which spare VMMs map ahead of need: the next clone's is likely
 * to be the same, or that and one more layer. Any thread may hold a reference.
 */
#pragma once

#include "daemon/ram/frozen.h"

struct primer {
	unsigned references;
	struct frozen frozen;
	/* Bitmaps of the pages that a clone wrote, then of those that it used; or NULL. */
	uint64_t *habits;
	bool is_learning;
};

/* That of the borrower in `dir`, or NULL. It is `likely`, which may be NULL, if that is the same.
 */
struct primer *primer_open(int dir, uint64_t size, struct primer *likely);

struct primer *primer_ref(struct primer *primer);
void primer_unref(struct primer **pointer);

/* Has a VMM that is no particular VM yet map it, and fault in what its clones are known to use. */
int primer_apply(const struct primer *primer, int vmm, struct error *err);

/* Watches a clone that has just started from it, in the background, unless one has been watched. */
void primer_learn(struct primer *primer, pid_t pid, uint64_t address);
