#include "sandbox/model/leases.h"

#include "sandbox/util/backend.h"
#include "sandbox/util/metrics.h"

static json_t *encode(const void *record)
{
	const struct lease *lease = record;
	json_t *idle = lease->idle_timeout_ms ? json_integer(lease->idle_timeout_ms) : NULL;
	json_t *json = json_pack("{ss ss ss ss* ss* sO* sb sI sI so*}", "id", lease->id, "tenant",
				 lease->tenant, "template", lease->template, "parent",
				 lease->parent, "key", lease->key, "labels", lease->labels,
				 "from_pool", lease->from_pool, "created_ms", lease->created_ms,
				 "expires_ms", lease->expires_ms, "idle_timeout_ms", idle);
	return profile_encode(&lease->profile, json);
}

static bool decode(json_t *json, void *record)
{
	struct lease *lease = record;
	lease->from_pool = json_flag(json, "from_pool");
	return profile_decode(json, &lease->profile) &&
	       json_unpack(json, "{ss ss ss s?s s?s s?o sI sI s?I}", "id", &lease->id, "tenant",
			   &lease->tenant, "template", &lease->template, "parent", &lease->parent,
			   "key", &lease->key, "labels", &lease->labels, "created_ms",
			   &lease->created_ms, "expires_ms", &lease->expires_ms, "idle_timeout_ms",
			   &lease->idle_timeout_ms) == 0;
}

static struct table leases = { sizeof(struct lease), encode, decode, PTHREAD_MUTEX_INITIALIZER };

int leases_load(struct error *err)
{
	if (table_open(&leases, "sandboxes", err) < 0)
		return error_result(err);
	auto_records struct lease **all = table_select(&leases, NULL, NULL);
	for (struct lease **each = all; *each; each++)
		quota_add_sandboxes((*each)->tenant, 1, (*each)->profile.memory);
	return 0;
}

static bool has_expired(const void *lease, const void *unused)
{
	(void)unused;
	return ((const struct lease *)lease)->expires_ms <= date_ms();
}

/* Whether it has not expired, and has any tenant and key that the pattern has. */
static bool matches(const void *record, const void *pattern)
{
	const struct lease *lease = record, *like = pattern;
	return (!like->tenant || strcmp(lease->tenant, like->tenant) == 0) &&
	       (!like->key || strcmp(lease->key ?: "", like->key) == 0) &&
	       !has_expired(lease, NULL);
}

struct lease *leases_find(const char *tenant, const char *id, struct error *err)
{
	auto_record struct lease *lease = table_get(&leases, id);
	if (lease && matches(lease, &(struct lease){ .tenant = tenant }))
		return take_ptr(lease);
	return error_null(
		err, ENOENT,
		"no such sandbox: %.100s; it may have been destroyed, or its lease run out", id);
}

struct lease **leases_of(const char *tenant, const char *key)
{
	return table_select(&leases, matches, &(struct lease){ .tenant = tenant, .key = key });
}

struct lease **leases_expired(void)
{
	return table_select(&leases, has_expired, NULL);
}

bool leases_have(const char *id)
{
	auto_record struct lease *lease = table_get(&leases, id);
	return lease;
}

/* A VM that runs is lost in a power cut anyway, so only one that may hibernate waits for a sync. */
struct lease *leases_add(const struct lease *draft, struct share *share, struct error *err)
{
	struct lease *lease = table_put(&leases, draft->id, draft, draft->idle_timeout_ms > 0, err);
	share->count -= lease != NULL;
	return lease;
}

struct lease *leases_renew(const char *id, json_int_t ttl_ms, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("lease %s", id);
	auto_record struct lease *old = leases_find(NULL, id, err);
	if (!old)
		return NULL;

	struct lease draft = *old;
	draft.expires_ms = ttl_ms ? date_ms() + ttl_ms : old->expires_ms;
	return table_put(&leases, id, &draft, true, err);
}

/* The record goes first: from then on the VM is a stray, even if the service dies. */
int leases_end(const char *id, bool only_if_expired, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("lease %s", id);
	auto_record struct lease *lease = table_get(&leases, id);

	if (!lease || (only_if_expired && !has_expired(lease, NULL)))
		return 0;
	if (table_remove(&leases, id, false, err) < 0)
		return error_result(err);
	backend_remove(id);
	quota_add_sandboxes(lease->tenant, -1, lease->profile.memory);
	if (only_if_expired)
		metrics_count("expired_total", lease->tenant, lease->template, 1);
	return 0;
}
