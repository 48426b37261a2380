/* Leases: which VM is which tenant's sandbox, and until when. A lease is a record (table.h). */
#pragma once

#include "sandbox/model/profile.h"
#include "sandbox/model/table.h"
#include "sandbox/model/tenants.h"

struct lease {
	const char *id, *tenant, *template; /* The id is the VM's. */
	const char *parent;		    /* The sandbox that it was forked from, or NULL. */
	const char *key;		    /* Identifies the request that made it, or is NULL. */
	json_t *labels;			    /* May be NULL. */
	bool from_pool;
	json_int_t created_ms, expires_ms; /* Times of date_ms(). */
	json_int_t idle_timeout_ms;	   /* 0 is never. */
	/* If it is paused, what was left of its lease. It then expires once its tenant's longest
	 * pause is over. */
	json_int_t left_ms;
	/* What the lease's end does in place of destroying it: "hibernate" or "stop", to pause. Or
	 * NULL. */
	const char *at_end;
	/* For E2B's routes: a call ends a pause, and its ports' host names need no token. */
	bool resumes_itself, is_public;
	struct profile profile; /* Its `env` is added to the template's. */
};

int leases_load(struct error *err);

/* The first two leave out expired leases, and take a NULL `tenant` or `key` to mean any. */
struct lease *leases_find(const char *tenant, const char *id, struct error *err);
struct lease **leases_of(const char *tenant, const char *key);
struct lease **leases_expired(void);

bool lease_has_labels(const struct lease *lease, json_t *labels);

/* Whether the VM has a lease, even an expired one. */
bool leases_have(const char *id);

/* Returns the stored lease, which has used up one sandbox of `share`; or NULL. */
struct lease *leases_add(const struct lease *draft, struct share *share, struct error *err);

/* Writes the lease again, durably, with a new expiry unless `ttl_ms` is 0. Returns it, or NULL. */
struct lease *leases_renew(const char *id, json_int_t ttl_ms, struct error *err);

/* Stops the lease's clock, and then hibernates or stops its VM, as `how` says. Returns it, or NULL.
 */
struct lease *leases_pause(const char *id, const char *how, struct error *err);

/* Starts its VM, and has the lease go on: for `ttl_ms`, or for 0 what was left. Returns it, or
 * NULL. */
struct lease *leases_resume(const char *id, json_int_t ttl_ms, struct error *err);

/* Resumes *lease if it is paused, and then replaces it. */
int leases_end_pause(struct lease **lease, struct error *err);

/* Removes the lease, and then its VM. One that has expired is paused instead, if it asks for that.
 */
int leases_end(const char *id, bool only_if_expired, struct error *err);
