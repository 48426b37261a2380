#include "sandbox/backend.h"
#include "sandbox/metrics.h"
#include "sandbox/pool_internal.h"

#define RESUME_TIMEOUT_MS 3000
/* A sandbox that has just been leased needs the CPUs more than its successor does. */
#define REFILL_DELAY_NS (250 * NS_PER_MS)
#define MAX_REFILL_DELAY_NS NS_PER_S

struct pools pools = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

#define for_each_member(pool, member)                                                              \
	for (struct pool * (pool) = LIST_FIRST(&pools.list); (pool);                               \
	     (pool) = LIST_NEXT(pool, link))                                                       \
		for (struct member * (member) = TAILQ_FIRST(&(pool)->members); (member);           \
		     (member) = TAILQ_NEXT(member, link))

uint64_t pool_size(const json_t *template)
{
	const json_t *pool = json_object_get(template, "pool");
	return (uint64_t)(json_count(pool, "running") + json_count(pool, "paused"));
}

static struct pool *find_by_name(const json_t *template)
{
	struct pool *pool;
	LIST_FOREACH (pool, &pools.list, link)
		if (!pool->is_closed &&
		    json_text_is(pool->template, "name", json_text(template, "name")) &&
		    json_text_is(pool->template, "tenant", json_text(template, "tenant")))
			break;
	return pool;
}

struct pool *pool_find(const json_t *template)
{
	struct pool *pool = find_by_name(template);
	return pool && json_text_is(pool->template, "snapshot", json_text(template, "snapshot"))
		       ? pool
		       : NULL;
}

struct member *member_add(struct pool *pool, const struct own_name *name, bool is_paused)
{
	struct member *member = allocated(malloc(sizeof(*member)));
	*member = (struct member){ pool, *name, .is_paused = is_paused };
	TAILQ_INSERT_TAIL(&pool->members, member, link);
	return member;
}

static void free_if_over(struct pool *pool)
{
	if (!pool->is_closed || !TAILQ_EMPTY(&pool->members))
		return;
	LIST_REMOVE(pool, link);
	json_decref(pool->template);
	json_decref(pool->error);
	free(pool);
}

void member_free(struct member *member)
{
	TAILQ_REMOVE(&member->pool->members, member, link);
	free_if_over(member->pool);
	free(member);
}

void member_doom(struct member *member, const char *cause)
{
	const json_t *template = member->pool->template;

	if (cause && member->state != MEMBER_DOOMED) {
		daemon_log_about(member->id, member->name.text, "leaves the pool of %s: %s",
				 json_text(template, "name"), cause);
		metrics_add(METRIC_DISCARDED, json_text(template, "tenant"),
			    json_text(template, "name"), 1);
	}
	member->state = MEMBER_DOOMED;
	pthread_cond_broadcast(&pools.changed);
}

static void close_pool(struct pool *pool)
{
	struct member *member;
	if (!pool)
		return;
	TAILQ_FOREACH (member, &pool->members, link)
		member_doom(member, NULL);
	pool->is_closed = true;
	free_if_over(pool);
}

void pool_open(json_t *template)
{
	hold(&pools.lock);
	struct pool *pool = pool_find(template);
	if (!pool) {
		close_pool(find_by_name(template));
		pool = allocated(calloc(1, sizeof(*pool)));
		TAILQ_INIT(&pool->members);
		LIST_INSERT_HEAD(&pools.list, pool, link);
	}
	json_decref(pool->template);
	pool->template = json_incref(template);
	pthread_cond_broadcast(&pools.changed);
}

void pool_close(const json_t *template)
{
	hold(&pools.lock);
	close_pool(find_by_name(template));
}

/* One that runs if there is any. */
static struct member *hold_ready(const json_t *template)
{
	struct member *member, *chosen = NULL;

	hold(&pools.lock);
	struct pool *pool = pool_find(template);
	if (!pool)
		return NULL;
	TAILQ_FOREACH (member, &pool->members, link)
		if (member->state == MEMBER_READY && !member->is_held &&
		    (!chosen || member->is_paused < chosen->is_paused))
			chosen = member;
	if (chosen)
		chosen->is_held = true;
	return chosen;
}

static void leave_pool(struct member *member)
{
	struct pool *pool = member->pool;
	uint64_t now = now_ns();

	pool->short_since = pool->short_since ?: now;
	pool->refill_at = MAX(pool->refill_at,
			      MIN(now + REFILL_DELAY_NS, pool->short_since + MAX_REFILL_DELAY_NS));
	member_free(member);
}

/*
 * A resume goes as far as the VMM, even that of a running VM, so it finds out one that has been
 * killed a moment ago. The record goes before anybody can learn the VM's id.
 */
static int hand_out(struct member *member, struct pooled *taken, struct error *err)
{
	struct call call = { "vm.resume", json_pack("{ss}", "vm", member->id), RESUME_TIMEOUT_MS };
	auto_json json_t *vm = backend_call(&call, err);
	int result = vm ? table_drop(&pools.unused, member->id, false, err) : error_result(err);
	if (result == 0) {
		copy_text(taken->id, member->id);
		taken->claim = claim_take("%s", member->name.text);
	}

	hold(&pools.lock);
	member->is_held = false;
	if (result == 0)
		leave_pool(member);
	else if (!backend_is_away(err))
		member_doom(member, err->message);
	pthread_cond_broadcast(&pools.changed);
	return result;
}

int pool_take(const json_t *template, struct pooled *taken, struct error *err)
{
	for (struct member *member; (member = hold_ready(template));) {
		if (hand_out(member, taken, err) == 0)
			return true;
		if (backend_is_away(err) || err->code == ECONNRESET)
			return error_result(err);
		if (err->code == ETIMEDOUT)
			break;
	}
	return false;
}

json_t *pool_describe(const json_t *template)
{
	const struct member *member;
	int ready[2] = { 0 };

	hold(&pools.lock);
	struct pool *pool = pool_find(template);
	if (pool)
		TAILQ_FOREACH (member, &pool->members, link)
			ready[member->is_paused] += member->state == MEMBER_READY;
	return json_pack("{s{si si} sO?}", "ready", "running", ready[false], "paused", ready[true],
			 "error", pool ? pool->error : NULL);
}

bool pools_have(const char *name)
{
	hold(&pools.lock);
	for_each_member(pool, member) if (strcmp(member->name.text, name) == 0) return true;
	return false;
}

#define LOST "it is neither running nor paused"

void pools_note_loss(const char *id)
{
	hold(&pools.lock);
	for_each_member(pool, member) if (member->id[0] && strcmp(member->id, id) == 0)
		member_doom(member, LOST);
}

void pools_keep_only(const json_t *alive, uint64_t since)
{
	hold(&pools.lock);
	for_each_member(pool, member) if (member->id[0] && member->made_at < since &&
					  !json_object_get(alive, member->id))
		member_doom(member, LOST);
}
