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
	struct profile profile;		   /* Its `env` is added to the template's. */
};

int leases_load(struct error *err);

/* The first two leave out expired leases, and take a NULL `tenant` or `key` to mean any. */
struct lease *leases_find(const char *tenant, const char *id, struct error *err);
struct lease **leases_of(const char *tenant, const char *key);
struct lease **leases_expired(void);

/* Whether the VM has a lease, even an expired one. */
bool leases_have(const char *id);

/* Returns the stored lease, which has used up one sandbox of `share`; or NULL. */
struct lease *leases_add(const struct lease *draft, struct share *share, struct error *err);

/* Writes the lease again, durably, with a new expiry unless `ttl_ms` is 0. Returns it, or NULL. */
struct lease *leases_renew(const char *id, json_int_t ttl_ms, struct error *err);

/* Removes the lease, and then its VM. */
int leases_end(const char *id, bool only_if_expired, struct error *err);
