#include "sandbox/leases.h"

#include "sandbox/backend.h"
#include "sandbox/claim.h"
#include "sandbox/metrics.h"
#include "sandbox/state.h"

static struct table leases;

static void charge(const char *tenant, int64_t count, int64_t memory)
{
	quota_add(tenant, QUOTA_SANDBOXES, count);
	quota_add(tenant, QUOTA_MEMORY, count * memory);
}

int leases_load(struct error *err)
{
	const char *id;
	const json_t *lease;

	if (table_open(&leases, "sandboxes", err) < 0)
		return error_result(err);
	json_object_foreach (leases.records, id, lease)
		charge(json_text(lease, "tenant"), 1, json_count(lease, "memory"));
	return 0;
}

static bool has_expired(const json_t *lease)
{
	return json_count(lease, "expires_ms") <= date_ms();
}

static bool is_held_by(const json_t *lease, const char *tenant)
{
	return !has_expired(lease) && (!tenant || json_text_is(lease, "tenant", tenant));
}

json_t *leases_find(const char *tenant, const char *id, struct error *err)
{
	auto_json json_t *lease = table_get(&leases, id);
	if (is_held_by(lease, tenant))
		return take_ptr(lease);
	error_format(err, ENOENT,
		     "no such sandbox: %.100s; it may have been destroyed, or its lease run out",
		     id);
	return NULL;
}

json_t *leases_of(const char *tenant)
{
	auto_json json_t *all = table_all(&leases);
	json_t *list = json_array(), *lease;
	const char *id;

	json_object_foreach (all, id, lease)
		if (is_held_by(lease, tenant))
			records_insert(list, lease);
	return list;
}

bool leases_have(const char *id)
{
	auto_json json_t *lease = table_get(&leases, id);
	return lease;
}

int room_take(struct room *room, const struct tenant *tenant, int64_t count, int64_t memory,
	      struct error *err)
{
	if (quota_take(tenant, QUOTA_SANDBOXES, (uint64_t)count, err) < 0)
		return error_result(err);
	if (quota_take(tenant, QUOTA_MEMORY, (uint64_t)(count * memory), err) < 0) {
		quota_add(tenant->name, QUOTA_SANDBOXES, -count);
		return error_result(err);
	}
	*room = (struct room){ tenant->name, count, memory };
	return 0;
}

void room_release(struct room *room)
{
	if (room->count > 0)
		charge(room->tenant, -room->count, room->memory);
	room->count = 0;
}

/* A VM that runs is lost in a power cut anyway, so only one that may hibernate waits for a sync. */
int leases_add(json_t *lease, struct room *room, struct error *err)
{
	if (table_put(&leases, json_text(lease, "id"), lease,
		      json_count(lease, "idle_timeout_ms") > 0, err) < 0)
		return error_result(err);
	room->count--;
	return 0;
}

json_t *leases_update(const char *tenant, const char *id, json_t *changes, struct error *err)
{
	auto_json json_t *changed = changes;
	auto_claim struct claim claim = claim_take("lease %s", id);
	auto_json json_t *lease = leases_find(tenant, id, err);

	json_object_update_missing(changed, lease);
	return !lease || table_put(&leases, id, changed, true, err) < 0 ? NULL : take_ptr(changed);
}

/* Returns whether it did. The record goes first: from then on the VM is a stray, come what may. */
static int end(const char *id, bool only_if_expired, struct error *err)
{
	auto_claim struct claim claim = claim_take("lease %s", id);
	auto_json json_t *lease = table_get(&leases, id);

	if (!lease || (only_if_expired && !has_expired(lease)))
		return false;
	if (table_drop(&leases, id, false, err) < 0)
		return error_result(err);
	backend_remove(id);
	charge(json_text(lease, "tenant"), -1, json_count(lease, "memory"));
	return true;
}

int leases_end(const char *id, struct error *err)
{
	return end(id, false, err) < 0 ? error_result(err) : 0;
}

void leases_expire(void)
{
	auto_json json_t *all = table_all(&leases);
	const json_t *lease;
	const char *id;
	struct error err;

	json_object_foreach (all, id, lease) {
		int ended = has_expired(lease) ? end(id, true, &err) : false;
		if (ended < 0)
			daemon_log_about(id, NULL, "cannot end its lease: %s", err.message);
		else if (ended)
			metrics_add(METRIC_EXPIRED, json_text(lease, "tenant"),
				    json_text(lease, "template"), 1);
	}
}
