/*
 * Pools: each template's VMs that nobody has had yet. Threads of their own make, probe and remove
 * them. A VM only ever leaves its pool, and one that is in doubt is removed.
 */
#pragma once

#include "sandbox/claim.h"
#include "sandbox/state.h"

/* How many VMs a template asks for. */
uint64_t pool_size(const json_t *template);

/* Takes the place of any earlier record of that tenant and name. */
void pool_open(json_t *template);
void pool_close(const json_t *template);

/* Adopts the last service's VMs, once the templates and leases are loaded, and starts the threads.
 */
int pools_start(struct error *err);

struct pooled {
	char id[NAME_SIZE];
	struct claim claim; /* On its name. */
};

/* Returns whether there was a VM, which then runs. Never waits for one to be made. */
int pool_take(const json_t *template, struct pooled *taken, struct error *err);

/* The "ready" and "error" of a Template. */
json_t *pool_describe(const json_t *template);

bool pools_have(const char *name);

/* Says that a VM, which need not be pooled, is no longer running or paused. */
void pools_note_loss(const char *id);

/* The same for those that were pooled by the now_ns() time `since`, and are not keys of `alive`. */
void pools_keep_only(const json_t *alive, uint64_t since);
