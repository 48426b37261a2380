#include "sandbox/model/sandboxes.h"

#include "base/address.h"
#include "sandbox/model/pool.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/bytes.h"
#include "sandbox/util/metrics.h"

/* A create or a fork, while it is under way. */
struct order {
	const struct sandbox_options *options;
	json_int_t ttl_ms;
	const char *key; /* As leases store it, or NULL. */
	struct lease **made;
	size_t count;
};

/* Fills in the fields of `draft` that come from the order, and stores it. */
static int start_lease(struct order *order, struct lease draft, struct share *share,
		       struct error *err)
{
	draft.tenant = order->options->tenant->name;
	draft.key = order->key;
	draft.created_ms = date_ms();
	draft.expires_ms = draft.created_ms + order->ttl_ms;
	order->made[order->count] = leases_add(&draft, share, err);
	return order->made[order->count++] ? 0 : error_result(err);
}

struct sandbox_options sandbox_options_of(const struct tenant *tenant, const json_t *body)
{
	json_t *allow = json_object_get(body, "allow");

	return (struct sandbox_options){
		.tenant = tenant,
		.template = json_text_or_null(body, "template"),
		.count = json_count(body, "count"),
		.ttl_ms = json_count(body, "ttl_ms"),
		.env = json_object_get(body, "env"),
		.labels = json_object_get(body, "labels"),
		.idle_timeout_ms = json_count(body, "idle_timeout_ms"),
		.network = json_text_or_null(body, "network")
				   ?: allow ? "restricted"
					    : NULL,
		.allow = allow,
		.at_end = json_text_is(body, "at_end", "pause") ? "hibernate" : NULL,
	};
}

/* What the operator allows belongs to the usual policy. A tenant's list opens nothing private. */
static int set_network(const char *vm, const struct profile *profile,
		       const struct sandbox_options *options, struct error *err)
{
	bool is_usual = strcmp(options->network ?: "nat", "nat") == 0;
	if (strcmp(profile->network, "none") == 0)
		return is_usual || json_array_size(options->allow)
			       ? error_set(err, EINVAL, "its template has no network")
			       : 0;

	json_t *allow = is_usual ? json_copy(settings.allow) ?: json_array() : json_array();
	for (size_t i = 0; !is_usual && i < json_array_size(options->allow); i++)
		json_array_append_new(
			allow, json_sprintf(PUBLIC_PREFIX "%s", json_text_at(options->allow, i)));
	return backend_do("vm.update",
			  json_pack("{ss ss so}", "vm", vm, "network",
				    is_usual ? "nat" : "restricted", "allow", allow),
			  err);
}

int sandboxes_set_network(const struct lease *lease, const json_t *body, struct error *err)
{
	struct sandbox_options options = sandbox_options_of(NULL, body);
	return set_network(lease->id, &lease->profile, &options, err);
}

static int create_from(struct order *order, const struct template *source, struct error *err)
{
	const struct sandbox_options *options = order->options;
	auto_share struct share share = { 0 };
	auto_name_lock struct name_lock name = { 0 };
	char id[NAME_SIZE];
	int from_pool;

	if (share_take(&share, options->tenant, 1, source->profile.memory, err) < 0 ||
	    (from_pool = pool_take(source, id, &name, err)) < 0)
		return error_result(err);

	json_int_t idle_ms = options->idle_timeout_ms;
	struct lease draft = { id,
			       .template = source->name,
			       .labels = options->labels,
			       .from_pool = from_pool,
			       .idle_timeout_ms = idle_ms,
			       .at_end = options->at_end,
			       .resumes_itself = options->resumes_itself,
			       .is_public = options->is_public,
			       .profile = source->profile };
	draft.profile.env = options->env;
	auto_json json_t *update = json_pack("{ss sI}", "vm", id, "idle_timeout_ms", idle_ms);
	if ((idle_ms && backend_do("vm.update", json_incref(update), err) < 0) ||
	    (options->network && set_network(id, &source->profile, options, err) < 0) ||
	    start_lease(order, draft, &share, err) < 0) {
		backend_remove(id);
		return error_result(err);
	}
	return 0;
}

/* It starts again if the template has been replaced, and its snapshot removed, meanwhile. */
static int create(struct order *order, struct error *err)
{
	for (auto_record struct template *tried = NULL;;) {
		auto_record struct template *source =
			templates_find(order->options->tenant->name, order->options->template, err);
		int result = source && source != tried ? create_from(order, source, err)
						       : error_result(err);
		if (result != -EBADMSG || source == tried)
			return result;
		record_drop(&tried);
		tried = take_ptr(source);
	}
}

static int fork_parent(struct order *order, struct error *err)
{
	const struct sandbox_options *options = order->options;
	auto_record struct lease *parent = leases_find(options->tenant->name, options->parent, err);
	auto_share struct share share = { 0 };
	if (!parent ||
	    share_take(&share, options->tenant, options->count, parent->profile.memory, err) < 0)
		return error_result(err);

	struct own_name name = state_make_name();
	auto_name_lock struct name_lock lock = name_lock_take("%s", name.text);
	json_t *params = json_pack("{ss sI ss ss}", "vm", parent->id, "count", options->count,
				   "name", name.text, "ram", "borrowed");
	auto_json json_t *forked = backend_ask("vm.fork", params, err);
	const json_t *ids = json_object_get(forked, "children");
	int result = forked ? 0 : error_result(err);

	struct lease draft = *parent;
	draft.parent = parent->id;
	draft.from_pool = false;
	draft.left_ms = 0;
	for (size_t i = 0; result == 0 && (draft.id = json_text_at(ids, i))[0]; i++)
		result = start_lease(order, draft, &share, err);
	for (size_t i = 0; result < 0 && i < json_array_size(ids); i++) {
		leases_end(json_text_at(ids, i), false, &(struct error){ 0 });
		backend_remove(json_text_at(ids, i));
	}
	return result;
}

struct lease **sandboxes_make(const struct sandbox_options *options, bool *is_repeat,
			      struct error *err)
{
	const char *tenant = options->tenant->name;
	uint64_t began = now_ns();
	json_int_t ttl_ms = quota_choose_ttl(options->tenant, options->ttl_ms, err);
	auto_free char *key =
		options->key ? text_format("%s %s", options->parent ?: "", options->key) : NULL;
	auto_name_lock struct name_lock lock = { 0 };
	if (ttl_ms < 0)
		return NULL;

	if (key) {
		lock = name_lock_take("key %s %s", tenant, key);
		auto_records struct lease **earlier = leases_of(tenant, key);
		if ((*is_repeat = earlier[0]))
			return take_ptr(earlier);
	}

	auto_records struct lease **made =
		allocated(calloc((size_t)options->count + 2, sizeof(void *)));
	struct order order = { options, ttl_ms, key, made };
	if ((options->parent ? fork_parent(&order, err) : create(&order, err)) < 0)
		return NULL;

	const char *source = options->parent ? "fork" : made[0]->from_pool ? "pool" : "restore";
	metrics_count("created_total", tenant, source, (double)order.count);
	metrics_count("create_seconds_total", tenant, source,
		      (double)(now_ns() - began) / NS_PER_S);
	return take_ptr(made);
}
