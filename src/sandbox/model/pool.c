/*
 * A planner thread decides what is to be done, and never calls vmforkd. It starts a worker thread
 * for each task, which is to make, probe or remove one VM. All times are of now_ns().
 */
#include "sandbox/model/pool.h"

#include <sys/queue.h>

#include "base/io.h"
#include "sandbox/model/leases.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/metrics.h"

/* Each pool has this many workers. One that has taken SLOW_NS may be stuck, and stops counting. */
#define WORKERS 2
#define SLOW_NS (2 * NS_PER_S)
#define RESUME_TIMEOUT_MS 3000
/* A sandbox that has just been leased needs the CPUs more than its successor does. */
#define REFILL_DELAY_NS (250 * NS_PER_MS)
#define MAX_REFILL_DELAY_NS NS_PER_S
#define FIRST_BACKOFF_NS (250 * NS_PER_MS)
#define MAX_DOUBLINGS 8
/* Behind a full pool, vmforkd keeps as many VMMs ready as the pool has VMs, up to this. */
#define MAX_PREWARMED 32

struct pool {
	struct template *template;
	uint64_t refill_at;
	uint64_t short_since; /* The first lease since the pool was last full, or 0. */
	uint64_t prewarmed;   /* What is left of the count that vmforkd was last given. */
	unsigned failures;    /* Refills that have failed in a row. */
	struct error failure; /* The last of them. */
	/* The planner's own counts. The arrays are of running and of paused VMs. */
	struct census {
		uint64_t count[2], total, workers;
		struct member *newest[2];
	} census;
	LIST_ENTRY(pool) link;
};

/* A pooled VM. */
struct member {
	struct pool *pool; /* NULL once the VM is to be removed. */
	struct template *template;
	struct own_name name;
	struct name_lock name_lock;
	bool is_paused;
	bool is_ready;	    /* It has passed its last probe. */
	bool is_busy;	    /* A worker or a request has it, and only that may free it. */
	char id[NAME_SIZE]; /* Empty until the VM has been made. */
	uint64_t made_at, probe_at, slow_at;
	char *fault; /* Why it was discarded, if that is to be logged. */
	TAILQ_ENTRY(member) link;
};

static LIST_HEAD(, pool) pools;
static TAILQ_HEAD(, member) members = TAILQ_HEAD_INITIALIZER(members); /* Oldest first. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards both, and all that is in them. */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int unleased; /* A file here says that its VM was never leased, and so may be adopted. */

static struct pool *find_pool(const struct template *template)
{
	struct pool *pool;
	LIST_FOREACH (pool, &pools, link)
		if (strcmp(pool->template->name, template->name) == 0 &&
		    strcmp(pool->template->tenant, template->tenant) == 0 &&
		    strcmp(pool->template->snapshot, template->snapshot) == 0)
			break;
	return pool;
}

static struct member *member_add(struct pool *pool, struct own_name name, bool is_paused)
{
	struct member *member = allocated(malloc(sizeof(*member)));
	*member = (struct member){ pool, record_ref(pool->template), name, name_lock_try(name.text),
				   is_paused };
	TAILQ_INSERT_TAIL(&members, member, link);
	pool->prewarmed -= pool->prewarmed > 0;
	return member;
}

static void member_free(struct member *member)
{
	TAILQ_REMOVE(&members, member, link);
	name_lock_release(&member->name_lock);
	record_drop(&member->template);
	free(member->fault);
	free(member);
}

static void discard(struct member *member, const char *fault)
{
	if (take_ptr(member->pool) && fault)
		member->fault = allocated(strdup(fault));
	pthread_cond_signal(&changed);
}

void pool_close(const struct template *template)
{
	struct member *member;

	hold(&lock);
	struct pool *pool = find_pool(template);
	if (!pool)
		return;
	TAILQ_FOREACH (member, &members, link)
		if (member->pool == pool)
			discard(member, NULL);
	LIST_REMOVE(pool, link);
	record_drop(&pool->template);
	free(pool);
}

void pool_open(const struct template *template)
{
	hold(&lock);
	struct pool *pool = find_pool(template);
	if (!pool) {
		pool = allocated(calloc(1, sizeof(*pool)));
		LIST_INSERT_HEAD(&pools, pool, link);
	}
	record_drop(&pool->template);
	pool->template = record_ref(template);
	pthread_cond_signal(&changed);
}

/* Prefers a VM that is running, and marks it busy. */
static struct member *choose_ready(const struct template *template)
{
	struct member *member, *chosen = NULL;

	hold(&lock);
	struct pool *pool = find_pool(template);
	TAILQ_FOREACH (member, &members, link)
		if (pool && member->pool == pool && member->is_ready && !member->is_busy &&
		    (!chosen || member->is_paused < chosen->is_paused))
			chosen = member;
	if (chosen)
		chosen->is_busy = true;
	return chosen;
}

/*
 * A resume reaches the VMM even if the VM is running, so it detects one that has just been killed.
 * The VM's file is removed before any client can learn its id.
 */
static int hand_out(struct member *member, char *id, struct name_lock *name, struct error *err)
{
	bool is_good = backend_vm("vm.resume", member->id, RESUME_TIMEOUT_MS, NULL, err) == 0 &&
		       state_remove(unleased, member->id, false, err) == 0;

	hold(&lock);
	struct pool *pool = member->pool;
	pthread_cond_signal(&changed);
	member->is_busy = false;
	if (!is_good && !backend_is_away(err))
		discard(member, err->message);
	if (!is_good)
		return error_result(err);

	if (pool) {
		pool->short_since = pool->short_since ?: now_ns();
		uint64_t at =
			MIN(now_ns() + REFILL_DELAY_NS, pool->short_since + MAX_REFILL_DELAY_NS);
		pool->refill_at = MAX(pool->refill_at, at);
	}
	memcpy(id, member->id, NAME_SIZE);
	name->entry = take_ptr(member->name_lock.entry);
	member_free(member);
	return 0;
}

int pool_take(const struct template *template, char id[static NAME_SIZE], struct name_lock *name,
	      struct error *err)
{
	for (struct member *member; (member = choose_ready(template));) {
		if (hand_out(member, id, name, err) == 0)
			return true;
		if (backend_is_restarting(err))
			return error_result(err);
		if (err->code == ETIMEDOUT)
			break;
	}
	struct own_name fresh = state_make_name();
	*name = name_lock_take("%s", fresh.text);
	return template_restore(template, fresh.text, id, err);
}

struct pool_size pool_count_ready(const struct template *template, struct error *failure)
{
	const struct member *member;
	json_int_t ready[2] = { 0 };

	hold(&lock);
	struct pool *pool = find_pool(template);
	*failure = pool ? pool->failure : (struct error){ 0 };
	TAILQ_FOREACH (member, &members, link)
		ready[member->is_paused] += pool && member->pool == pool && member->is_ready;
	return (struct pool_size){ ready[false], ready[true] };
}

void pools_note_states(const json_t *states, uint64_t since)
{
	struct member *member;

	hold(&lock);
	TAILQ_FOREACH (member, &members, link) {
		const char *state = json_text(states, member->id);
		if (member->id[0] && (state[0] || member->made_at < since) &&
		    strcmp(state, "running") != 0 && strcmp(state, "paused") != 0)
			discard(member, "it is neither running nor paused");
	}
}

static int make(struct member *member, struct error *err)
{
	const struct template *source = member->template;
	char id[NAME_SIZE];
	if (template_restore(source, member->name.text, id, err) < 0)
		return error_result(err);

	pthread_mutex_lock(&lock);
	copy_text(member->id, id);
	member->made_at = now_ns();
	pthread_mutex_unlock(&lock);

	auto_json json_t *json = json_pack("{ss sb ss ss ss}", "vm_name", member->name.text,
					   "paused", member->is_paused, "tenant", source->tenant,
					   "name", source->name, "snapshot", source->snapshot);
	return state_write(unleased, id, json, false, err);
}

/* A daemon that is restarting is no fault of the template's, nor of a VM that exists. */
static void *make_or_probe(void *argument)
{
	struct member *member = argument;
	const struct template *source = member->template;
	bool is_new = !member->id[0];
	struct error err;

	bool is_good = (!is_new || make(member, &err) == 0) &&
		       template_probe(source, member->id, member->is_paused, &err) == 0;
	bool is_at_fault = !is_good && !backend_is_restarting(&err);

	hold(&lock);
	struct pool *refilled = is_new ? find_pool(source) : NULL;
	if (refilled && is_good) {
		refilled->failures = refilled->failure.code = 0;
	} else if (refilled) {
		refilled->refill_at =
			now_ns() + (FIRST_BACKOFF_NS << MIN(refilled->failures, MAX_DOUBLINGS));
		refilled->failures += is_at_fault;
		refilled->failure = err;
	}
	if (is_at_fault || (is_new && !is_good))
		discard(member, is_at_fault ? err.message : NULL);
	member->is_busy = false;
	member->is_ready = is_good;
	member->slow_at = 0;
	member->probe_at =
		now_ns() + (is_good ? settings.probe_interval_ms * NS_PER_MS : FIRST_BACKOFF_NS);
	pthread_cond_signal(&changed);
	return NULL;
}

static void *remove_member(void *argument)
{
	struct member *member = argument;
	const struct template *source = member->template;
	struct error err;

	if (member->fault) {
		daemon_log_about(member->id, member->name.text, "leaves the pool of %s: %s",
				 source->name, member->fault);
		metrics_count("pool_discarded_total", source->tenant, source->name, 1);
	}
	if (member->id[0] && state_remove(unleased, member->id, false, &err) < 0)
		daemon_log_about(member->id, member->name.text, "%s", err.message);
	if (member->id[0])
		backend_remove(member->id);
	hold(&lock);
	member_free(member);
	return NULL;
}

/* Whether the time has come. If not, the planner wakes then. */
static bool is_due(uint64_t at, uint64_t *wake_at)
{
	if (at <= now_ns())
		return true;
	*wake_at = MIN(*wake_at, at);
	return false;
}

static void take_census(uint64_t *wake_at)
{
	struct member *member;
	struct pool *pool;

	LIST_FOREACH (pool, &pools, link)
		pool->census = (struct census){ 0 };
	TAILQ_FOREACH (member, &members, link) {
		if (!(pool = member->pool))
			continue;
		pool->census.total++;
		pool->census.count[member->is_paused]++;
		pool->census.newest[member->is_paused] = member;
		pool->census.workers += !is_due(member->slow_at, wake_at);
	}
}

/* The cap may be lower than when the template was made. */
static uint64_t wanted(const struct pool *pool, bool paused)
{
	uint64_t running = MIN((uint64_t)pool->template->pool.running, settings.pool_cap);
	return paused ? MIN((uint64_t)pool->template->pool.paused, settings.pool_cap - running)
		      : running;
}

/* A broken template is tried one VM at a time. */
static bool may_grow(struct pool *pool, uint64_t *wake_at)
{
	if (pool->census.total < wanted(pool, false) + wanted(pool, true))
		return pool->census.workers < (pool->failures ? 1 : WORKERS) &&
		       is_due(pool->refill_at, wake_at);
	pool->short_since = 0;
	return false;
}

/*
 * Returns a member that it has added or discarded, or NULL if there is no need. The smallest pool
 * that is short grows first, if need be at the cost of the largest.
 */
static struct member *resize(uint64_t *wake_at)
{
	struct pool *pool, *smallest = NULL;
	struct census most = { 0 };
	struct member *extra = NULL;
	uint64_t total = 0;

	LIST_FOREACH (pool, &pools, link) {
		for (int paused = 0; paused < 2; paused++)
			if (pool->census.count[paused] > wanted(pool, paused))
				extra = pool->census.newest[paused];
		total += pool->census.total;
		if (pool->census.total > most.total)
			most = pool->census;
		if (may_grow(pool, wake_at) &&
		    (!smallest || pool->census.total < smallest->census.total))
			smallest = pool;
	}

	if (!extra && smallest && total < settings.pool_budget)
		return member_add(smallest, state_make_name(),
				  smallest->census.count[false] == wanted(smallest, false));
	if (!extra &&
	    (total > settings.pool_budget || (smallest && most.total > smallest->census.total + 1)))
		extra = most.newest[true] ?: most.newest[false];
	if (extra)
		discard(extra, NULL);
	return extra;
}

/* Returns a member that is to be removed, made or probed; or NULL. */
static struct member *find_task(uint64_t *wake_at)
{
	struct member *member;
	TAILQ_FOREACH (member, &members, link)
		if (!member->is_busy && (!member->pool || (member->pool->census.workers < WORKERS &&
							   is_due(member->probe_at, wake_at))))
			break;
	return member;
}

/* Calls for one snapshot take turns, and each gives the latest count. A failure costs only time. */
static void *prewarm(void *argument)
{
	auto_record struct template *source = argument;
	auto_name_lock struct name_lock turn = name_lock_take("prewarm %s", source->snapshot);

	pthread_mutex_lock(&lock);
	const struct pool *pool = find_pool(source);
	json_int_t count = pool ? (json_int_t)pool->prewarmed : 0;
	pthread_mutex_unlock(&lock);
	backend_do("prewarm", json_pack("{ss sI}", "source", source->snapshot, "count", count),
		   &(struct error){ 0 });
	return NULL;
}

/* So that a burst which empties a pool, and the refill after it, find their VMMs started. */
static void prewarm_full_pools(void)
{
	struct pool *pool;

	LIST_FOREACH (pool, &pools, link) {
		uint64_t size = wanted(pool, false) + wanted(pool, true);
		if (pool->census.total != size || pool->census.workers ||
		    pool->prewarmed == MIN(size, MAX_PREWARMED))
			continue;
		pool->prewarmed = MIN(size, MAX_PREWARMED);
		struct template *source = record_ref(pool->template);
		if (thread_start(prewarm, source, &(struct error){ 0 }) < 0)
			record_drop(&source);
	}
}

static _Noreturn void *plan(void *unused)
{
	struct error ignored;
	(void)unused;

	pthread_mutex_lock(&lock);
	for (;;) {
		uint64_t wake_at = NO_DEADLINE;
		take_census(&wake_at);
		struct member *member = resize(&wake_at) ?: find_task(&wake_at);
		if (!member) {
			prewarm_full_pools();
			thread_wait_until(&changed, &lock, wake_at);
		} else if (!member->is_busy) {
			member->slow_at = now_ns() + SLOW_NS;
			member->is_busy = thread_start(member->pool ? make_or_probe : remove_member,
						       member, &ignored) == 0;
			if (!member->is_busy)
				thread_wait_until(&changed, &lock, now_ns() + FIRST_BACKOFF_NS);
		}
	}
}

/* No other thread runs yet. A VM that is not adopted is left as a stray. */
int pools_start(struct error *err)
{
	auto_json json_t *files = state_load("pooled", &unleased, err);
	const json_t *json;
	const char *id;
	struct own_name name;

	json_object_foreach (files, id, json) {
		struct template source = { json_text(json, "tenant"), json_text(json, "name"),
					   .snapshot = json_text(json, "snapshot") };
		struct pool *pool = find_pool(&source);
		if (pool && !leases_have(id) && state_parse_name(json_text(json, "vm_name"), &name))
			copy_text(member_add(pool, name, json_flag(json, "paused"))->id, id);
		else if (state_remove(unleased, id, false, err) < 0)
			return error_result(err);
	}
	return files ? thread_start(plan, NULL, err) : error_result(err);
}
