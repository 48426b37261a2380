/* The token file: who may call, and how much each tenant may have. */
#pragma once

#include <nettle/sha2.h>

#include "sandbox/service.h"

enum quota {
	/* Of all that it has together. */
	QUOTA_REQUESTS,
	QUOTA_SANDBOXES,
	QUOTA_MEMORY,
	QUOTA_TEMPLATES,
	QUOTA_POOL,
	/* Of each sandbox. */
	QUOTA_CPUS,
	QUOTA_DISK,
	QUOTA_TTL,
	QUOTAS
};

struct tenant {
	char name[NAME_SIZE];
	uint8_t token_digest[SHA256_DIGEST_SIZE];
	uint64_t limits[QUOTAS];
	bool sees_all_metrics;
};

/* A file that is refused leaves the tenants as they were. */
int tenants_load(const char *path, struct error *err);

bool tenants_find_by_token(const char *token, struct tenant *tenant);
bool tenants_find_by_name(const char *name, struct tenant *tenant);

/* Fails with EDQUOT if `amount` is over the tenant's limit. */
int quota_check(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err);

/* Adds to what a tenant has: the first within its limit, and the second regardless. */
int quota_take(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err);
void quota_add(const char *tenant, enum quota quota, int64_t amount);
