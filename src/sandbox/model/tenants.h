/* Tenants, from the token file, and their quotas. Any thread may call these functions. */
#pragma once

#include "base/sha256.h"
#include "sandbox/util/service.h"

enum quota {
	/* Limits on all that a tenant has. */
	QUOTA_REQUESTS,
	QUOTA_SANDBOXES,
	QUOTA_MEMORY,
	QUOTA_TEMPLATES,
	QUOTA_POOL,
	/* Limits on each sandbox. */
	QUOTA_CPUS,
	QUOTA_DISK,
	QUOTA_TTL,
	QUOTA_PAUSE,
	QUOTAS
};

struct tenant {
	char name[NAME_SIZE];
	struct sha256_text token_digest;
	uint64_t limits[QUOTAS];
	bool sees_all_metrics;
};

/* Replaces all tenants. If the file has a mistake, nothing changes. */
int tenants_load(const char *path, struct error *err);

/* Finds a tenant by `token` or by `name`, of which the other is NULL, and copies it. */
bool tenants_find(const char *token, const char *name, struct tenant *tenant);

/* Fails with EDQUOT if `amount` is over the tenant's limit. */
int quota_check(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err);

/* Returns the length of a lease: `ttl_ms` if the quota allows it, or the default for 0. */
json_int_t quota_choose_ttl(const struct tenant *tenant, json_int_t ttl_ms, struct error *err);

/* These add to what a tenant has. Only the first checks its limit. `memory` is of each sandbox. */
int quota_take(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err);
void quota_add(const char *tenant, enum quota quota, int64_t amount);
void quota_add_sandboxes(const char *tenant, int64_t count, int64_t memory);

/* A part of a tenant's quotas, held for sandboxes that are being made. */
struct share {
	const char *tenant;
	int64_t count, memory;
};

int share_take(struct share *share, const struct tenant *tenant, int64_t count, int64_t memory,
	       struct error *err);
void share_release(struct share *share);
#define auto_share __attribute__((cleanup(share_release)))
