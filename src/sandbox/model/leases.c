#include "sandbox/model/leases.h"

#include "sandbox/util/backend.h"
#include "sandbox/util/metrics.h"

/* The lease of a sandbox that was paused at the end of its last. */
#define RESUMED_MS 300000

static json_t *encode(const void *record)
{
	const struct lease *lease = record;
	json_t *idle = lease->idle_timeout_ms ? json_integer(lease->idle_timeout_ms) : NULL;
	json_t *json = json_pack("{ss ss ss ss* ss* sO* sb sI sI so*}", "id", lease->id, "tenant",
				 lease->tenant, "template", lease->template, "parent",
				 lease->parent, "key", lease->key, "labels", lease->labels,
				 "from_pool", lease->from_pool, "created_ms", lease->created_ms,
				 "expires_ms", lease->expires_ms, "idle_timeout_ms", idle);
	json_object_update_new(json, json_pack("{so* ss* so* so*}", "left_ms",
					       lease->left_ms ? json_integer(lease->left_ms) : NULL,
					       "at_end", lease->at_end, "resumes_itself",
					       lease->resumes_itself ? json_true() : NULL,
					       "is_public", lease->is_public ? json_true() : NULL));
	return profile_encode(&lease->profile, json);
}

static bool decode(json_t *json, void *record)
{
	struct lease *lease = record;
	lease->from_pool = json_flag(json, "from_pool");
	lease->left_ms = json_count(json, "left_ms");
	lease->at_end = json_text_or_null(json, "at_end");
	lease->resumes_itself = json_flag(json, "resumes_itself");
	lease->is_public = json_flag(json, "is_public");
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

static bool pauses_at_end(const struct lease *lease)
{
	return lease->at_end && !lease->left_ms;
}

/* Whether it has not expired, and has any tenant and key that the pattern has. */
static bool matches(const void *record, const void *pattern)
{
	const struct lease *lease = record, *like = pattern;
	return (!like->tenant || strcmp(lease->tenant, like->tenant) == 0) &&
	       (!like->key || strcmp(lease->key ?: "", like->key) == 0) &&
	       (!has_expired(lease, NULL) || pauses_at_end(lease));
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

bool lease_has_labels(const struct lease *lease, json_t *labels)
{
	const char *key;
	const json_t *value;

	json_object_foreach (labels, key, value)
		if (!json_equal(value, json_object_get(lease->labels, key)))
			return false;
	return true;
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
	if (ttl_ms && old->left_ms)
		draft.left_ms = ttl_ms;
	else if (ttl_ms)
		draft.expires_ms = date_ms() + ttl_ms;
	return table_put(&leases, id, &draft, true, err);
}

/* Under the lease's name. A tenant that has lost its token has no pause. */
static struct lease *stop_clock(const struct lease *old, struct error *err)
{
	struct tenant tenant = { 0 };
	struct lease draft = *old;
	json_int_t length_ms =
		(old->at_end && has_expired(old, NULL)) ? RESUMED_MS : old->expires_ms - date_ms();

	if (old->left_ms)
		return record_ref(old);
	tenants_find(NULL, old->tenant, &tenant);
	draft.left_ms = MAX(MIN(length_ms, (json_int_t)tenant.limits[QUOTA_TTL]), 1);
	draft.expires_ms = date_ms() + (json_int_t)tenant.limits[QUOTA_PAUSE];
	return table_put(&leases, old->id, &draft, true, err);
}

static struct lease *start_clock(const char *id, json_int_t ttl_ms, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("lease %s", id);
	auto_record struct lease *old = leases_find(NULL, id, err);
	if (!old || (!old->left_ms && date_ms() + ttl_ms <= old->expires_ms))
		return take_ptr(old);

	struct lease draft = *old;
	draft.expires_ms = date_ms() + (ttl_ms ?: old->left_ms);
	draft.left_ms = 0;
	return table_put(&leases, id, &draft, true, err);
}

static int put_away(const char *id, const char *how, struct error *err)
{
	int result = backend_vm(strcmp(how, "stop") ? "vm.hibernate" : "vm.stop", id, 0, NULL, err);
	if (result < 0)
		record_drop(&(struct lease *){ start_clock(id, 0, &(struct error){ 0 }) });
	return result;
}

/* A pause and a resume take turns, so that no VM runs while its clock stands. */
struct lease *leases_pause(const char *id, const char *how, struct error *err)
{
	auto_name_lock struct name_lock turn = name_lock_take("pause %s", id);
	struct name_lock lock = name_lock_take("lease %s", id);
	auto_record struct lease *old = leases_find(NULL, id, err);
	auto_record struct lease *lease = old ? stop_clock(old, err) : NULL;

	name_lock_release(&lock);
	return lease && (old->left_ms || put_away(id, how, err) == 0) ? take_ptr(lease) : NULL;
}

struct lease *leases_resume(const char *id, json_int_t ttl_ms, struct error *err)
{
	auto_name_lock struct name_lock turn = name_lock_take("pause %s", id);
	auto_record struct lease *lease = start_clock(id, ttl_ms, err);
	return lease && backend_vm("vm.start", id, 0, NULL, err) == 0 ? take_ptr(lease) : NULL;
}

int leases_end_pause(struct lease **lease, struct error *err)
{
	if (!(*lease)->left_ms)
		return 0;
	struct lease *resumed = leases_resume((*lease)->id, 0, err);
	if (!resumed)
		return error_result(err);
	record_drop(lease);
	*lease = resumed;
	return 0;
}

/* The record goes first: from then on the VM is a stray, even if the service dies. */
int leases_end(const char *id, bool only_if_expired, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("lease %s", id);
	auto_record struct lease *lease = table_get(&leases, id);

	if (!lease || (only_if_expired && !has_expired(lease, NULL)))
		return 0;
	if (only_if_expired && pauses_at_end(lease)) {
		name_lock_release(&lock);
		auto_record struct lease *paused = leases_pause(id, lease->at_end, err);
		if (paused || err->code != EHOSTDOWN)
			return paused ? 0 : error_result(err);
		return leases_end(id, false, err);
	}
	if (table_remove(&leases, id, false, err) < 0)
		return error_result(err);
	backend_remove(id);
	quota_add_sandboxes(lease->tenant, -1, lease->profile.memory);
	if (only_if_expired)
		metrics_count("expired_total", lease->tenant, lease->template, 1);
	return 0;
}
