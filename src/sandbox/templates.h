/*
 * Templates: a tenant's name for a snapshot. A record has "tenant", "name", "id", "snapshot",
 * "pool", "cpus" and "memory"; and the "env", "workdir", "user" and "ready" of its sandboxes.
 */
#pragma once

#include "sandbox/state.h"
#include "sandbox/tenants.h"

#define TEMPLATE_ID_LENGTH 32

/* Also opens their pools. */
int templates_load(struct error *err);

/* By name, or else by id. A reference, or NULL. */
json_t *templates_find(const char *tenant, const char *name, struct error *err);

/* An array, oldest first. A NULL `tenant` is all of them. */
json_t *templates_of(const char *tenant);

/* Whether the tenant may have a record with this "name", "pool" and "sandbox". */
int templates_admit(const struct tenant *tenant, const json_t *template, struct error *err);

/* Checks that again, and puts it in the place of any other of its name. */
int templates_put(const struct tenant *tenant, json_t *template, struct error *err);

/* Returns the changed record. */
json_t *templates_set_pool(const struct tenant *tenant, const char *name, json_t *pool,
			   struct error *err);

int templates_remove(const char *tenant, const char *name, struct error *err);

/* Removes a snapshot of ours, unless a template has it or somebody has claimed its name. */
void templates_collect(const char *snapshot);

/* Returns a new VM, as vmforkd describes it. */
json_t *template_restore(const json_t *template, const struct own_name *name, struct error *err);
