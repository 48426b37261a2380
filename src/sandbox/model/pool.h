/*
 * Pools: for each template, VMs that have been started ahead of need and never leased. A VM never
 * returns to a pool, and one that fails any check is discarded.
 */
#pragma once

#include "sandbox/model/templates.h"

/* A pool is of one tenant, name and snapshot. Opening it again resizes it. */
void pool_open(const struct template *template);
void pool_close(const struct template *template);

/* Adopts the VMs of the service's last run, and starts refilling. Load the records first. */
int pools_start(struct error *err);

/*
 * Takes a VM that is ready, or else restores one, and returns whether it came from the pool. Either
 * way the VM is running, and *name holds its name until the caller has recorded its lease.
 */
int pool_take(const struct template *template, char id[static NAME_SIZE], struct name_lock *name,
	      struct error *err);

/* Counts the VMs that are ready. *failure says why the last refill failed, or has a code of 0. */
struct pool_size pool_count_ready(const struct template *template, struct error *failure);

/*
 * `states` has VMs' states by their ids. Discards those that are neither running nor paused, and
 * those that it lacks although they were made before the now_ns() time `since`.
 */
void pools_note_states(const json_t *states, uint64_t since);
