/* Routes that make, look at and end sandboxes. */
#include "sandbox/model/reconcile.h"
#include "sandbox/model/sandboxes.h"
#include "sandbox/routes/routes.h"
#include "sandbox/util/backend.h"

/* A VM that somebody has removed behind the service's back has no `state`. */
static json_t *describe(const struct lease *lease, const char *state)
{
	return json_pack("{ss ss ss? ss sb so sI so so so?}", "id", lease->id, "template",
			 lease->template, "parent", lease->parent, "state",
			 state[0] ? state : "failed", "from_pool", lease->from_pool, "labels",
			 json_incref(lease->labels) ?: json_object(), "memory",
			 lease->profile.memory, "created", json_date(lease->created_ms), "expires",
			 json_date(lease->expires_ms), "paused_ttl_ms",
			 lease->left_ms ? json_integer(lease->left_ms) : NULL);
}

/* Calls a method on the VM, and replies with the sandbox. */
static int reply_after(struct request *request, unsigned status, const struct lease *lease,
		       const char *method, struct error *err)
{
	char state[NAME_SIZE];
	int result = backend_vm(method, lease->id, 0, state, err);
	if (result < 0 && (result != -ENOENT || strcmp(method, "vm.inspect") != 0))
		return result;
	return http_reply(request, status, describe(lease, state));
}

static struct lease **make(const struct request *request, bool *is_repeat, struct error *err)
{
	struct sandbox_options options = sandbox_options_of(&request->tenant, request->body);

	options.parent = json_text_or_null(request->params, "id");
	options.key = json_text_or_null(request->params, "Idempotency-Key");
	return sandboxes_make(&options, is_repeat, err);
}

int route_create_sandbox(struct request *request, struct error *err)
{
	bool is_repeat = false;
	auto_records struct lease **made = make(request, &is_repeat, err);
	if (is_repeat)
		return reply_after(request, 201, made[0], "vm.inspect", err);
	return made ? http_reply(request, 201, describe(made[0], "running")) : error_result(err);
}

int route_fork(struct request *request, struct error *err)
{
	auto_records struct lease **made = make(request, &(bool){ false }, err);
	if (!made)
		return error_result(err);

	json_t *ids = json_array();
	for (struct lease **each = made; *each; each++)
		json_array_append_new(ids, json_string((*each)->id));
	return http_reply(request, 201,
			  json_pack("{sO so}", "id", json_array_get(ids, 0), "children", ids));
}

/* `wanted` is JSON. */
static json_t *parse_labels(const char *wanted, struct error *err)
{
	auto_json json_t *labels = json_loads(wanted ?: "{}", 0, NULL);
	return json_is_object(labels)
		       ? take_ptr(labels)
		       : error_null(err, EINVAL,
				    "labels must be a JSON object, such as {\"job\": \"7\"}");
}

int route_list_sandboxes(struct request *request, struct error *err)
{
	auto_records struct lease **leases = leases_of(request->tenant.name, NULL);
	auto_json json_t *labels = parse_labels(json_text_or_null(request->params, "labels"), err);
	auto_json json_t *states = labels ? reconcile_states(err) : NULL;
	if (!states)
		return error_result(err);

	json_t *list = json_array();
	for (struct lease **each = leases; *each; each++)
		if (leases_have((*each)->id) && lease_has_labels(*each, labels))
			json_array_append_new(list,
					      describe(*each, json_text(states, (*each)->id)));
	return http_reply(request, 200, json_pack("{so}", "sandboxes", list));
}

int route_get_sandbox(struct request *request, struct error *err)
{
	return reply_after(request, 200, request->lease, "vm.inspect", err);
}

int route_wake(struct request *request, struct error *err)
{
	return reply_after(request, 200, request->lease, "vm.start", err);
}

/* The lease is written again so that it is as durable as the VM will be. */
int route_hibernate(struct request *request, struct error *err)
{
	auto_record struct lease *lease = leases_renew(request->lease->id, 0, err);
	return lease ? reply_after(request, 200, lease, "vm.hibernate", err) : error_result(err);
}

int route_pause(struct request *request, struct error *err)
{
	auto_record struct lease *lease = leases_pause(request->lease->id, "hibernate", err);
	return lease ? reply_after(request, 200, lease, "vm.inspect", err) : error_result(err);
}

int route_set_network(struct request *request, struct error *err)
{
	return sandboxes_set_network(request->lease, request->body, err)
		       ?: http_reply(request, 204, NULL);
}

int route_renew(struct request *request, struct error *err)
{
	json_int_t ttl_ms =
		quota_choose_ttl(&request->tenant, json_count(request->body, "ttl_ms"), err);
	auto_record struct lease *lease =
		ttl_ms < 0 ? NULL : leases_renew(request->lease->id, ttl_ms, err);
	return lease ? reply_after(request, 200, lease, "vm.inspect", err) : error_result(err);
}

int route_delete_sandbox(struct request *request, struct error *err)
{
	int result = leases_end(request->lease->id, false, err);
	return result < 0 ? result : http_reply(request, 204, NULL);
}
