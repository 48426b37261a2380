#include "sandbox/model/templates.h"

#include "sandbox/model/pool.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/bytes.h"

struct pool_size pool_size_decode(const json_t *json)
{
	return (struct pool_size){ json_count(json, "running"), json_count(json, "paused") };
}

json_t *pool_size_encode(struct pool_size size)
{
	return json_pack("{sI sI}", "running", size.running, "paused", size.paused);
}

static uint64_t pooled_by(const struct template *template)
{
	return (uint64_t)(template->pool.running + template->pool.paused);
}

static json_t *encode(const void *record)
{
	const struct template *given = record;
	json_t *pool = pooled_by(given) ? pool_size_encode(given->pool) : NULL;
	json_t *json = json_pack("{ss ss ss ss ss* sI sO* so*}", "tenant", given->tenant, "name",
				 given->name, "id", given->id, "snapshot", given->snapshot,
				 "sandbox", given->sandbox, "created_ms", given->created_ms,
				 "ready", given->ready, "pool", pool);
	return profile_encode(&given->profile, json);
}

static bool decode(json_t *json, void *record)
{
	struct template *made = record;
	made->pool = pool_size_decode(json_object_get(json, "pool"));
	return profile_decode(json, &made->profile) &&
	       json_unpack(json, "{ss ss ss ss s?s sI s?o}", "tenant", &made->tenant, "name",
			   &made->name, "id", &made->id, "snapshot", &made->snapshot, "sandbox",
			   &made->sandbox, "created_ms", &made->created_ms, "ready",
			   &made->ready) == 0;
}

static struct table templates = { sizeof(struct template), encode, decode,
				  PTHREAD_MUTEX_INITIALIZER };

#define KEY "%s+%s" /* Of the tenant and the name. */

static bool belongs_to(const void *template, const void *tenant)
{
	return !tenant || strcmp(((const struct template *)template)->tenant, tenant) == 0;
}

struct template **templates_of(const char *tenant)
{
	return table_select(&templates, belongs_to, tenant);
}

int templates_load(struct error *err)
{
	if (table_open(&templates, "templates", err) < 0)
		return error_result(err);
	auto_records struct template **all = templates_of(NULL);
	for (struct template **each = all; *each; each++)
		pool_open(*each);
	return 0;
}

static struct template *find_by_name(const char *tenant, const char *name)
{
	auto_free char *key = text_format(KEY, tenant, name);
	return table_get(&templates, key);
}

/* Of several with one id, the newest. */
struct template *templates_find(const char *tenant, const char *name, struct error *err)
{
	struct template *found = find_by_name(tenant, name);
	if (found)
		return found;

	auto_records struct template **list = templates_of(tenant);
	for (struct template **each = list; *each; each++)
		if (strcmp((*each)->id, name) == 0)
			found = *each;
	if (found)
		return record_ref(found);
	return error_null(err, ENOENT, "no such template: %.100s; GET /v1/templates lists yours",
			  name);
}

static int check_quotas(const struct tenant *tenant, const struct template *draft,
			struct error *err)
{
	auto_records struct template **list = templates_of(tenant->name);
	uint64_t count = 1, had = 0, pooled = pooled_by(draft), had_pooled = 0;

	if (pooled > settings.pool_cap)
		return error_set(err, EINVAL, "a pool of %ju is over the service's cap of %ju",
				 (uintmax_t)pooled, (uintmax_t)settings.pool_cap);
	for (; list[had]; had++) {
		had_pooled += pooled_by(list[had]);
		if (strcmp(list[had]->name, draft->name) != 0) {
			count++;
			pooled += pooled_by(list[had]);
		}
	}

	/* A tenant whose quota has been lowered can still make do with less. */
	if (count > had && quota_check(tenant, QUOTA_TEMPLATES, count, err) < 0)
		return error_result(err);
	return pooled > had_pooled ? quota_check(tenant, QUOTA_POOL, pooled, err) : 0;
}

/* What was built can be built again. A sandbox's snapshot cannot, so it is never replaced. */
int templates_admit(const struct tenant *tenant, const struct template *draft, struct error *err)
{
	auto_record struct template *old = find_by_name(tenant->name, draft->name);
	if (old && (old->sandbox || draft->sandbox))
		return error_set(err, EEXIST, "the name %s is taken; delete that template first",
				 draft->name);
	return check_quotas(tenant, draft, err);
}

static struct template *save(const struct template *draft, struct error *err)
{
	auto_free char *key = text_format(KEY, draft->tenant, draft->name);
	struct template *saved = table_put(&templates, key, draft, true, err);
	if (saved)
		pool_open(saved);
	return saved;
}

struct template *templates_put(const struct tenant *tenant, const struct template *draft,
			       struct error *err)
{
	struct name_lock lock = name_lock_take("templates %s", tenant->name);
	auto_record struct template *old = find_by_name(tenant->name, draft->name);
	struct template *saved = templates_admit(tenant, draft, err) < 0 ? NULL : save(draft, err);
	bool is_replaced = saved && old && strcmp(old->snapshot, saved->snapshot) != 0;
	if (is_replaced)
		pool_close(old);
	name_lock_release(&lock);
	if (is_replaced)
		templates_collect(old->snapshot);
	return saved;
}

struct template *templates_set_pool(const struct tenant *tenant, const char *name,
				    struct pool_size pool, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("templates %s", tenant->name);
	auto_record struct template *old = templates_find(tenant->name, name, err);
	if (!old)
		return NULL;

	struct template draft = *old;
	draft.pool = pool;
	return check_quotas(tenant, &draft, err) < 0 ? NULL : save(&draft, err);
}

int templates_remove(const char *tenant, const char *name, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take("templates %s", tenant);
	auto_record struct template *old = templates_find(tenant, name, err);
	auto_free char *key = old ? text_format(KEY, tenant, old->name) : NULL;

	if (!old || table_remove(&templates, key, true, err) < 0)
		return error_result(err);
	pool_close(old);
	name_lock_release(&lock);
	templates_collect(old->snapshot);
	return 0;
}

static bool has_snapshot(const void *template, const void *snapshot)
{
	return strcmp(((const struct template *)template)->snapshot, snapshot) == 0;
}

bool templates_use(const char *snapshot)
{
	auto_records struct template **users = table_select(&templates, has_snapshot, snapshot);
	return users[0];
}

void templates_collect(const char *snapshot)
{
	auto_name_lock struct name_lock lock = name_lock_try(snapshot);
	struct error err;
	if (lock.entry && !templates_use(snapshot) &&
	    backend_do("snapshot.remove", json_pack("{ss}", "name", snapshot), &err) < 0 &&
	    err.code != ENOENT && !backend_is_restarting(&err))
		daemon_log("%s", err.message);
}
