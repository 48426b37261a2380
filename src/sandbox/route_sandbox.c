/* Routes that make, look at and end sandboxes. */
#include "sandbox/backend.h"
#include "sandbox/leases.h"
#include "sandbox/metrics.h"
#include "sandbox/pool.h"
#include "sandbox/reconcile.h"
#include "sandbox/routes.h"
#include "sandbox/templates.h"

#define USUAL_TTL_MS 600000

/* A VM that somebody has removed behind the service's back has no `state`. */
static json_t *describe(const json_t *lease, const char *state)
{
	json_t *sandbox = json_pack("{sn s{} ss so so}", "parent", "labels", "state",
				    state[0] ? state : "failed", "created",
				    json_date(json_count(lease, "created_ms")), "expires",
				    json_date(json_count(lease, "expires_ms")));
	json_pick(sandbox, lease, "id", "template", "parent", "from_pool", "labels", "memory");
	return sandbox;
}

/* Calls a method that takes a VM and gives it back. */
static int reply_after(struct request *request, unsigned status, const json_t *lease,
		       const char *method, struct error *err)
{
	auto_json json_t *vm =
		backend_ask(method, json_pack("{ss}", "vm", json_text(lease, "id")), err);
	if (!vm && (err->code != ENOENT || strcmp(method, "vm.inspect") != 0))
		return error_result(err);
	return http_reply(request, status, describe(lease, json_text(vm, "state")));
}

static json_int_t choose_ttl(const struct request *request, struct error *err)
{
	json_int_t ttl_ms = json_count(request->body, "ttl_ms");
	if (quota_check(&request->tenant, QUOTA_TTL, (uint64_t)ttl_ms, err) < 0)
		return error_result(err);
	return ttl_ms ?: (json_int_t)MIN(USUAL_TTL_MS, request->tenant.limits[QUOTA_TTL]);
}

/* A request that makes sandboxes. */
struct order {
	struct request *request;
	uint64_t began;
	json_int_t ttl_ms;
	json_t *key;	    /* Or NULL. */
	struct claim claim; /* On the key. */
	json_t *made;	    /* Its leases, and at first those of an earlier request with the key. */
	struct room room;
};

static void order_drop(struct order *order)
{
	room_release(&order->room);
	claim_release(&order->claim);
	json_decref(order->key);
	json_decref(order->made);
}

#define auto_order __attribute__((cleanup(order_drop)))

static int order_begin(struct order *order, struct request *request, struct error *err)
{
	const char *key = json_text(request->params, "Idempotency-Key");

	*order =
		(struct order){ request, now_ns(), choose_ttl(request, err), .made = json_array() };
	if (order->ttl_ms < 0 || !key[0])
		return (int)MIN(order->ttl_ms, 0);

	order->key = json_sprintf("%s %s", json_text(request->params, "id"), key);
	order->claim = claim_take("key %s %s", request->tenant.name, json_string_value(order->key));

	auto_json json_t *leases = leases_of(request->tenant.name);
	json_t *lease;
	size_t i;
	json_array_foreach (leases, i, lease)
		if (json_equal(json_object_get(lease, "key"), order->key))
			json_array_append(order->made, lease);
	return 0;
}

/* Takes `lease`, which has all that is particular to it. */
static int order_record(struct order *order, json_t *lease, const char *id, struct error *err)
{
	json_array_append_new(order->made, lease);
	json_object_update_new(
		lease, json_pack("{ss ss sI sI}", "id", id, "tenant", order->request->tenant.name,
				 "created_ms", date_ms(), "expires_ms", date_ms() + order->ttl_ms));
	json_object_set(lease, "key", order->key);
	return leases_add(lease, &order->room, err);
}

static void order_count(const struct order *order, const char *source)
{
	const char *tenant = order->request->tenant.name;
	metrics_add(METRIC_CREATED, tenant, source, (double)json_array_size(order->made));
	metrics_add(METRIC_CREATE_SECONDS, tenant, source,
		    (double)(now_ns() - order->began) / NS_PER_S);
}

/* Returns whether it came from the pool. */
static int acquire(const json_t *template, struct pooled *vm, struct error *err)
{
	int found = pool_take(template, vm, err);
	if (found != 0)
		return found;

	struct own_name name = state_make_name();
	vm->claim = claim_take("%s", name.text);
	auto_json json_t *restored = template_restore(template, &name, err);
	copy_text(vm->id, json_text(restored, "id"));
	return restored ? false : error_result(err);
}

static int start_lease(struct order *order, const json_t *template, const char *id, bool from_pool,
		       struct error *err)
{
	const json_t *body = order->request->body;
	json_t *idle_timeout = json_object_get(body, "idle_timeout_ms");
	if (idle_timeout &&
	    backend_do("vm.update", json_pack("{ss sO}", "vm", id, "idle_timeout_ms", idle_timeout),
		       err) < 0)
		return error_result(err);

	json_t *lease = json_pack("{ss sb}", "template", json_text(template, "name"), "from_pool",
				  from_pool);
	json_pick(lease, template, "cpus", "memory", "network", "workdir", "user");
	json_pick(lease, body, "env", "labels", "idle_timeout_ms");
	return order_record(order, lease, id, err);
}

static int create(struct order *order, const json_t *template, struct error *err)
{
	struct pooled vm = { 0 };
	if (room_take(&order->room, &order->request->tenant, 1, json_count(template, "memory"),
		      err) < 0)
		return error_result(err);

	int from_pool = acquire(template, &vm, err);
	auto_claim struct claim claim = vm.claim;
	if (from_pool < 0)
		return from_pool;
	if (start_lease(order, template, vm.id, from_pool, err) < 0) {
		backend_remove(vm.id);
		return error_result(err);
	}
	order_count(order, from_pool ? "pool" : "restore");
	return 0;
}

int route_create_sandbox(struct request *request, struct error *err)
{
	auto_order struct order order = { 0 };
	if (order_begin(&order, request, err) < 0)
		return error_result(err);
	if (json_array_size(order.made) > 0)
		return reply_after(request, 201, json_array_get(order.made, 0), "vm.inspect", err);

	/* More than once only if the template is replaced, and its snapshot removed, meanwhile. */
	const char *name = json_text(request->body, "template");
	for (auto_json json_t *tried = NULL;;) {
		auto_json json_t *template = templates_find(request->tenant.name, name, err);
		if (!template || template == tried)
			return error_result(err);
		if (create(&order, template, err) == 0)
			break;
		if (err->code != EBADMSG)
			return error_result(err);
		room_release(&order.room);
		json_decref(tried);
		tried = take_ptr(template);
	}
	return http_reply(request, 201, describe(json_array_get(order.made, 0), "running"));
}

static int record_children(struct order *order, json_t *parent, const json_t *ids,
			   struct error *err)
{
	for (size_t i = 0; i < json_array_size(ids); i++) {
		json_t *lease = json_copy(parent);
		json_object_del(lease, "key");
		json_object_set(lease, "parent", json_object_get(parent, "id"));
		json_object_set(lease, "from_pool", json_false());
		if (order_record(order, lease, json_string_value(json_array_get(ids, i)), err) < 0)
			return error_result(err);
	}
	return 0;
}

static void take_back(const json_t *ids)
{
	struct error ignored;
	for (size_t i = 0; i < json_array_size(ids); i++) {
		leases_end(json_string_value(json_array_get(ids, i)), &ignored);
		backend_remove(json_string_value(json_array_get(ids, i)));
	}
}

static int fork_children(struct order *order, json_int_t count, struct error *err)
{
	const struct request *request = order->request;
	auto_json json_t *parent = request_lease(request, err);
	if (!parent ||
	    room_take(&order->room, &request->tenant, count, json_count(parent, "memory"), err) < 0)
		return error_result(err);

	struct own_name name = state_make_name();
	auto_claim struct claim claim = claim_take("%s", name.text);
	auto_json json_t *result =
		backend_ask("vm.fork",
			    json_pack("{ss sI ss ss}", "vm", json_text(parent, "id"), "count",
				      count, "name", name.text, "ram", "borrowed"),
			    err);
	const json_t *ids = json_object_get(result, "children");
	if (!result || record_children(order, parent, ids, err) < 0) {
		take_back(ids);
		return error_result(err);
	}
	order_count(order, "fork");
	return 0;
}

int route_fork(struct request *request, struct error *err)
{
	auto_order struct order order = { 0 };
	if (order_begin(&order, request, err) < 0 ||
	    (json_array_size(order.made) == 0 &&
	     fork_children(&order, json_count(request->body, "count"), err) < 0))
		return error_result(err);

	json_t *ids = json_array();
	for (size_t i = 0; i < json_array_size(order.made); i++)
		json_array_append(ids, json_object_get(json_array_get(order.made, i), "id"));
	return http_reply(request, 201,
			  json_pack("{sO so}", "id", json_array_get(ids, 0), "children", ids));
}

int route_list_sandboxes(struct request *request, struct error *err)
{
	auto_json json_t *leases = leases_of(request->tenant.name);
	auto_json json_t *states = reconcile_states(err);
	if (!states)
		return error_result(err);

	json_t *list = json_array();
	const json_t *lease;
	size_t i;
	json_array_foreach (leases, i, lease)
		if (leases_have(json_text(lease, "id")))
			json_array_append_new(
				list, describe(lease, json_text(states, json_text(lease, "id"))));
	return http_reply(request, 200, json_pack("{so}", "sandboxes", list));
}

int route_get_sandbox(struct request *request, struct error *err)
{
	auto_json json_t *lease = request_lease(request, err);
	return lease ? reply_after(request, 200, lease, "vm.inspect", err) : error_result(err);
}

int route_wake(struct request *request, struct error *err)
{
	auto_json json_t *lease = request_lease(request, err);
	return lease ? reply_after(request, 200, lease, "vm.start", err) : error_result(err);
}

static int update(struct request *request, json_t *changes, const char *method, struct error *err)
{
	auto_json json_t *lease =
		leases_update(request->tenant.name, json_text(request->params, "id"), changes, err);
	return lease ? reply_after(request, 200, lease, method, err) : error_result(err);
}

/* The lease is written again so that it is as durable as the VM will be. */
int route_hibernate(struct request *request, struct error *err)
{
	return update(request, json_object(), "vm.hibernate", err);
}

int route_renew(struct request *request, struct error *err)
{
	json_int_t ttl_ms = choose_ttl(request, err);
	if (ttl_ms < 0)
		return error_result(err);
	return update(request, json_pack("{sI}", "expires_ms", date_ms() + ttl_ms), "vm.inspect",
		      err);
}

int route_delete_sandbox(struct request *request, struct error *err)
{
	auto_json json_t *lease = request_lease(request, err);
	if (!lease || leases_end(json_text(lease, "id"), err) < 0)
		return error_result(err);
	return http_reply(request, 204, NULL);
}
