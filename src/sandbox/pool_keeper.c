/* The threads that make, probe and remove the pools' VMs. */
#include "sandbox/channel.h"
#include "sandbox/leases.h"
#include "sandbox/pool_internal.h"
#include "sandbox/templates.h"

#define KEEPERS 2
#define PROBE_TIMEOUT_MS 20000
#define FIRST_BACKOFF_NS (250 * NS_PER_MS)
#define MAX_DOUBLINGS 8

struct census {
	uint64_t count[2]; /* Running and paused, unless doomed. */
	uint64_t total;
	bool is_making;
};

static struct census count_members(const struct pool *pool)
{
	struct census census = { 0 };
	const struct member *member;

	TAILQ_FOREACH (member, &pool->members, link) {
		census.count[member->is_paused] += member->state != MEMBER_DOOMED;
		census.is_making |= member->state == MEMBER_UNPROVEN && member->is_held;
	}
	census.total = census.count[false] + census.count[true];
	return census;
}

/* The cap may be lower than when the template was made. */
static uint64_t wanted(const struct pool *pool, bool paused)
{
	const json_t *sizes = json_object_get(pool->template, "pool");
	uint64_t running = MIN((uint64_t)json_count(sizes, "running"), settings.pool_cap);
	if (pool->is_closed)
		return 0;
	return paused ? MIN((uint64_t)json_count(sizes, "paused"), settings.pool_cap - running)
		      : running;
}

static bool evict(struct pool *pool, bool paused)
{
	struct member *member;
	TAILQ_FOREACH (member, &pool->members, link) {
		if (member->is_paused == paused && member->state != MEMBER_DOOMED &&
		    !member->is_held) {
			member_doom(member, NULL);
			return true;
		}
	}
	return false;
}

/* Whether the time has come. If not, *next is no later than it. */
static bool is_due(uint64_t at, uint64_t *next)
{
	if (at <= now_ns())
		return true;
	*next = MIN(*next, at);
	return false;
}

/* A broken template is tried one VM at a time. */
static bool may_grow(struct pool *pool, const struct census *census, uint64_t *next)
{
	if (census->count[false] >= wanted(pool, false) &&
	    census->count[true] >= wanted(pool, true)) {
		pool->short_since = 0;
		return false;
	}
	return !(pool->failures && census->is_making) && is_due(pool->refill_at, next);
}

/* The smallest pool that is short grows first, if need be at the cost of the largest. */
static struct member *plan_growth(uint64_t *next)
{
	struct pool *pool, *smallest = NULL, *largest = NULL;
	struct census least = { 0 }, most = { 0 };
	uint64_t total = 0;

	LIST_FOREACH (pool, &pools.list, link) {
		struct census census = count_members(pool);
		for (int paused = 0; paused < 2; paused++)
			if (census.count[paused] > wanted(pool, paused) && evict(pool, paused))
				return NULL;

		total += census.total;
		if (census.total > most.total)
			largest = pool, most = census;
		if (may_grow(pool, &census, next) && (!smallest || census.total < least.total))
			smallest = pool, least = census;
	}

	if (smallest && total < settings.pool_budget) {
		struct own_name name = state_make_name();
		return member_add(smallest, &name, least.count[false] >= wanted(smallest, false));
	}
	if (largest && (total > settings.pool_budget || (smallest && most.total > least.total + 1)))
		(void)(evict(largest, true) || evict(largest, false));
	return NULL;
}

static struct member *find_member(enum member_state state, uint64_t *next)
{
	struct member *member;
	struct pool *pool;

	LIST_FOREACH (pool, &pools.list, link)
		TAILQ_FOREACH (member, &pool->members, link)
			if (!member->is_held && member->state == state &&
			    (state == MEMBER_DOOMED || is_due(member->probe_at, next)))
				return member;
	return NULL;
}

/* Under the lock. Planning can doom a VM, hence the second look for one. */
static struct member *await_work(void)
{
	for (;;) {
		uint64_t next = now_ns() + 3600 * NS_PER_S;
		struct member *member = find_member(MEMBER_DOOMED, &next);
		member = member ?: find_member(MEMBER_UNPROVEN, &next);
		member = member ?: plan_growth(&next);
		member = member ?: find_member(MEMBER_DOOMED, &next);
		member = member ?: find_member(MEMBER_READY, &next);
		if (member)
			return member;
		thread_wait_until(&pools.changed, &pools.lock, next);
	}
}

static int make(struct member *member, const json_t *template, struct error *err)
{
	auto_json json_t *vm = template_restore(template, &member->name, err);
	if (!vm)
		return error_result(err);

	pthread_mutex_lock(&pools.lock);
	copy_text(member->id, json_text(vm, "id"));
	member->made_at = now_ns();
	pthread_mutex_unlock(&pools.lock);

	auto_json json_t *record =
		json_pack("{ss sb}", "vm_name", member->name.text, "paused", member->is_paused);
	json_pick(record, template, "tenant", "name", "snapshot");
	return table_put(&pools.unused, member->id, record, false, err);
}

static json_t *call_on(const struct member *member, const char *method, struct error *err)
{
	struct call call = { method, json_pack("{ss}", "vm", member->id), PROBE_TIMEOUT_MS };
	return backend_call(&call, err);
}

/*
 * Without a check of the template's own, an agent that answers is enough, if only to say that there
 * is no shell. Running one also faults in most of what a lease's first command needs.
 */
static int run_check(const struct member *member, const json_t *template, struct error *err)
{
	json_t *check = json_object_get(template, "ready");
	json_t *params = json_pack("{ss so}", "vm", member->id, "command",
				   json_incref(check) ?: json_pack("[sss]", "/bin/sh", "-c", ":"));

	if (channel_run(params, now_ns() + PROBE_TIMEOUT_MS * NS_PER_MS, err) == 0 ||
	    (!check && err->code == ENOEXEC))
		return 0;
	return error_wrap(err, "its probe failed");
}

static int probe(const struct member *member, const json_t *template, struct error *err)
{
	auto_json json_t *vm = call_on(member, "vm.inspect", err);
	if (!vm)
		return error_result(err);
	bool is_paused = json_text_is(vm, "state", "paused");
	if (!is_paused && !json_text_is(vm, "state", "running"))
		return error_set(err, EHOSTDOWN, "it is %s", json_text(vm, "state"));

	auto_json json_t *resumed = is_paused ? call_on(member, "vm.resume", err) : NULL;
	if ((is_paused && !resumed) || run_check(member, template, err) < 0)
		return error_result(err);
	auto_json json_t *paused = member->is_paused ? call_on(member, "vm.pause", err) : NULL;
	return member->is_paused && !paused ? error_result(err) : 0;
}

/* Under the lock. A daemon that is away says nothing against a template or a VM. */
static void note_failure(struct member *member, bool is_new, const struct error *err)
{
	struct pool *pool = member->pool;
	bool is_away = backend_is_away(err) || err->code == ECONNRESET;

	if (is_new) {
		pool->refill_at =
			now_ns() + (FIRST_BACKOFF_NS << MIN(pool->failures, MAX_DOUBLINGS));
		pool->failures += !is_away;
		json_decref(pool->error);
		pool->error = json_printable(err->message);
	}
	if (!is_away || is_new) {
		member_doom(member, is_away ? NULL : err->message);
	} else if (member->state != MEMBER_DOOMED) {
		member->state = MEMBER_UNPROVEN;
		member->probe_at = now_ns() + FIRST_BACKOFF_NS;
	}
}

/* Under the lock. */
static void note_success(struct member *member, bool is_new)
{
	if (is_new) {
		member->pool->failures = 0;
		json_decref(take_ptr(member->pool->error));
	}
	if (member->state != MEMBER_DOOMED)
		member->state = MEMBER_READY;
	member->probe_at = now_ns() + settings.probe_interval_ms * NS_PER_MS;
}

/* These two are called under the lock, and drop it meanwhile. */
static void tend(struct member *member)
{
	auto_json json_t *template = json_incref(member->pool->template);
	bool is_new = !member->id[0];
	struct error err;

	pthread_mutex_unlock(&pools.lock);
	bool is_good = (!is_new || make(member, template, &err) == 0) &&
		       probe(member, template, &err) == 0;
	pthread_mutex_lock(&pools.lock);

	member->is_held = false;
	if (is_good)
		note_success(member, is_new);
	else
		note_failure(member, is_new, &err);
}

static void discard(struct member *member)
{
	struct error err;

	pthread_mutex_unlock(&pools.lock);
	if (member->id[0] && table_drop(&pools.unused, member->id, false, &err) < 0)
		daemon_log_about(member->id, member->name.text, "%s", err.message);
	if (member->id[0])
		backend_remove(member->id);
	pthread_mutex_lock(&pools.lock);
	member_free(member);
}

static _Noreturn void *keep(void *unused)
{
	(void)unused;
	backend_work_in_background();
	pthread_mutex_lock(&pools.lock);
	for (;;) {
		struct member *member = await_work();
		member->is_held = true;
		if (member->state == MEMBER_DOOMED)
			discard(member);
		else
			tend(member);
		pthread_cond_broadcast(&pools.changed);
	}
}

/* What is not adopted is left as a stray. */
static int adopt(const char *id, const json_t *record, struct error *err)
{
	struct pool *pool = pool_find(record);
	struct own_name name;

	if (!pool || leases_have(id) || !state_parse_name(json_text(record, "vm_name"), &name))
		return table_drop(&pools.unused, id, false, err);
	struct member *member = member_add(pool, &name, json_flag(record, "paused"));
	copy_text(member->id, id);
	return 0;
}

int pools_start(struct error *err)
{
	if (table_open(&pools.unused, "pooled", err) < 0)
		return error_result(err);

	auto_json json_t *records = table_all(&pools.unused);
	const json_t *record;
	const char *id;
	json_object_foreach (records, id, record)
		if (adopt(id, record, err) < 0)
			return error_result(err);

	for (int i = 0; i < KEEPERS; i++)
		if (thread_start(keep, NULL, err) < 0)
			return error_result(err);
	return 0;
}
