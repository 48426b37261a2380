/* Templates: a tenant's name for a snapshot. A template is a record (table.h). */
#pragma once

#include "sandbox/model/profile.h"
#include "sandbox/model/table.h"
#include "sandbox/model/tenants.h"

#define TEMPLATE_ID_LENGTH 32

struct pool_size {
	json_int_t running, paused;
};

struct pool_size pool_size_decode(const json_t *json);
json_t *pool_size_encode(struct pool_size size);

struct template
{
	const char *tenant, *name, *id;
	const char *snapshot; /* Templates of one tenant and id share it. */
	const char *sandbox;  /* The sandbox that it is a snapshot of, or NULL if it was built. */
	json_int_t created_ms;
	json_t *ready; /* The command that probes its pool, or NULL. */
	struct pool_size pool;
	struct profile profile;
};

/* Also opens their pools. */
int templates_load(struct error *err);

/* By name, or else by id. Returns a reference, or NULL. */
struct template *templates_find(const char *tenant, const char *name, struct error *err);

/* A NULL `tenant` means any. */
struct template **templates_of(const char *tenant);

/* Checks the draft's name, pool and `sandbox` against the tenant's other templates and quotas. */
int templates_admit(const struct tenant *tenant, const struct template *draft, struct error *err);

/* These two check that again, replace any template of that name, and return the new one or NULL. */
struct template *templates_put(const struct tenant *tenant, const struct template *draft,
			       struct error *err);
struct template *templates_set_pool(const struct tenant *tenant, const char *name,
				    struct pool_size pool, struct error *err);

int templates_remove(const char *tenant, const char *name, struct error *err);

bool templates_use(const char *snapshot);

/* Removes a snapshot, unless a template uses it or another thread has locked its name. */
void templates_collect(const char *snapshot);

/* template_vm.c. The parameters of vm.run that restore it. */
json_t *template_source(const struct template *template);

/* Starts a VM from the snapshot, and fails with EBADMSG if that is bad. */
int template_restore(const struct template *template, const char *name, char id[static NAME_SIZE],
		     struct error *err);

/* Checks that a pooled VM is alive and passes `ready`, and leaves it paused or running. */
int template_probe(const struct template *template, const char *id, bool pauses, struct error *err);

/* Runs one VM for a moment, from which vmforkd learns what pages to have ready for the rest. */
void template_rehearse(const struct template *template);
