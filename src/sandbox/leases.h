/*
 * Leases: which VM is whose sandbox, and until when. A record has the VM's "id", "tenant",
 * "template", "expires_ms", and what the sandbox was made with.
 */
#pragma once

#include "sandbox/tenants.h"

int leases_load(struct error *err);

/* A reference, or NULL. Another tenant's and an expired one are as if there were none. */
json_t *leases_find(const char *tenant, const char *id, struct error *err);

/* An array, oldest first, of those that have not expired. A NULL `tenant` is all of them. */
json_t *leases_of(const char *tenant);

/* Whether the VM has one, expired or not. */
bool leases_have(const char *id);

/* The share of a tenant's quotas for sandboxes that are being made. */
struct room {
	const char *tenant;
	int64_t count;
	int64_t memory; /* Of each. */
};

int room_take(struct room *room, const struct tenant *tenant, int64_t count, int64_t memory,
	      struct error *err);
void room_release(struct room *room);
#define auto_room __attribute__((cleanup(room_release)))

/* Records one, which has its place in `room` from then on. */
int leases_add(json_t *lease, struct room *room, struct error *err);

/* Takes `changes`, writes the record durably, and returns it. */
json_t *leases_update(const char *tenant, const char *id, json_t *changes, struct error *err);

/* Forgets it, and destroys its VM. */
int leases_end(const char *id, struct error *err);

void leases_expire(void);
