/* Routes that make, look at and remove templates. */
#include "sandbox/backend.h"
#include "sandbox/build.h"
#include "sandbox/leases.h"
#include "sandbox/metrics.h"
#include "sandbox/pool.h"
#include "sandbox/reconcile.h"
#include "sandbox/routes.h"
#include "sandbox/source.h"
#include "sandbox/templates.h"

static json_t *describe(const json_t *template)
{
	json_t *description = json_pack("{so sn s{si si}}", "created",
					json_date(json_count(template, "created_ms")), "sandbox",
					"pool", "running", 0, "paused", 0);
	json_pick(description, template, "id", "name", "sandbox", "cpus", "memory", "pool");
	json_object_update_new(description, pool_describe(template));
	return description;
}

/* So that what is called ready was alive when the request came. */
static int check_pools(struct error *err)
{
	auto_json json_t *states = reconcile_states(err);
	return states ? 0 : error_result(err);
}

int route_list_templates(struct request *request, struct error *err)
{
	if (check_pools(err) < 0)
		return error_result(err);

	auto_json json_t *templates = templates_of(request->tenant.name);
	json_t *list = json_array();
	for (size_t i = 0; i < json_array_size(templates); i++)
		json_array_append_new(list, describe(json_array_get(templates, i)));
	return http_reply(request, 200, json_pack("{so}", "templates", list));
}

int route_get_template(struct request *request, struct error *err)
{
	auto_json json_t *template =
		templates_find(request->tenant.name, json_text(request->params, "name"), err);
	if (!template || check_pools(err) < 0)
		return error_result(err);
	return http_reply(request, 200, describe(template));
}

int route_update_template(struct request *request, struct error *err)
{
	auto_json json_t *template =
		templates_set_pool(&request->tenant, json_text(request->params, "name"),
				   json_object_get(request->body, "pool"), err);
	return template ? http_reply(request, 200, describe(template)) : error_result(err);
}

int route_delete_template(struct request *request, struct error *err)
{
	if (templates_remove(request->tenant.name, json_text(request->params, "name"), err) < 0)
		return error_result(err);
	return http_reply(request, 204, NULL);
}

static json_t *new_record(const struct request *request, const char *id)
{
	json_t *template = json_pack("{ss ss ss sI}", "tenant", request->tenant.name, "name", id,
				     "id", id, "created_ms", date_ms());
	json_pick(template, request->body, "name", "pool");
	return template;
}

/* Gives up the claim on its snapshot, which is removed if the record was refused. */
static int publish(struct request *request, unsigned status, json_t *template, struct claim *claim,
		   struct error *err)
{
	int result = templates_put(&request->tenant, template, err);
	claim_release(claim);
	if (result == 0)
		return http_reply(request, status, describe(template));
	templates_collect(json_text(template, "snapshot"));
	return result;
}

static int is_usable(const char *snapshot, struct error *err)
{
	auto_json json_t *listed = backend_ask("snapshot.list", NULL, err);
	const json_t *each;
	size_t i;

	json_array_foreach (json_object_get(listed, "snapshots"), i, each)
		if (json_text_is(each, "name", snapshot))
			return json_is_null(json_object_get(each, "error"));
	return listed ? false : error_result(err);
}

/* Returns whether the tenant has built the same before. If so, its snapshot is claimed. */
static int reuse(json_t *template, struct claim *claim, struct error *err)
{
	const char *tenant = json_text(template, "tenant"), *id = json_text(template, "id");
	auto_json json_t *named = templates_find(tenant, json_text(template, "name"), err);
	auto_json json_t *twin = json_text_is(named, "id", id) ? json_incref(named)
							       : templates_find(tenant, id, err);
	if (!json_text_is(twin, "id", id))
		return false;

	*claim = claim_take("%s", json_text(twin, "snapshot"));
	int usable = is_usable(json_text(twin, "snapshot"), err);
	if (usable <= 0) {
		claim_release(claim);
		return usable;
	}

	auto_json json_t *built = json_copy(twin);
	if (twin == named)
		json_pick(template, twin, "created_ms");
	else
		json_object_del(built, "pool");
	json_object_update_missing(template, built);
	return true;
}

/* The VM in which it is built counts as a sandbox. */
static int build_anew(const struct request *request, const json_t *source, json_t *template,
		      struct claim *claim, struct error *err)
{
	const struct tenant *tenant = &request->tenant;
	const json_t *spec = request->body;
	auto_room struct room room = { 0 };
	if (quota_check(tenant, QUOTA_CPUS, (uint64_t)json_count(spec, "cpus"), err) < 0 ||
	    quota_check(tenant, QUOTA_DISK, (uint64_t)json_count(spec, "disk_size"), err) < 0 ||
	    room_take(&room, tenant, 1, json_count(spec, "memory"), err) < 0)
		return error_result(err);

	struct own_name name = state_make_name();
	*claim = claim_take("%s", name.text);
	int result = build_template(spec, source, &name, template, err);
	metrics_add(METRIC_BUILDS, tenant->name, result < 0 ? "failed" : "built", 1);
	return result;
}

int route_create_template(struct request *request, struct error *err)
{
	char id[TEMPLATE_ID_LENGTH + 1];
	auto_json json_t *source = source_resolve(request->body, id, err);
	if (!source)
		return error_result(err);

	auto_claim struct claim turn = claim_take("build %s %s", request->tenant.name, id);
	auto_claim struct claim snapshot = { 0 };
	auto_json json_t *template = new_record(request, id);
	if (templates_admit(&request->tenant, template, err) < 0)
		return error_result(err);

	int reused = json_flag(request->body, "rebuild") ? false : reuse(template, &snapshot, err);
	if (reused < 0 || (!reused && build_anew(request, source, template, &snapshot, err) < 0))
		return error_result(err);
	return publish(request, reused ? 200 : 201, template, &snapshot, err);
}

int route_snapshot(struct request *request, struct error *err)
{
	auto_json json_t *lease = request_lease(request, err);
	if (!lease)
		return error_result(err);

	char id[TEMPLATE_ID_LENGTH + 1];
	struct own_name name = state_make_name();
	random_hex(id, sizeof(id));
	auto_json json_t *template = new_record(request, id);
	json_pick(template, lease, "cpus", "memory", "network", "env", "workdir", "user");
	json_object_set(template, "sandbox", json_object_get(lease, "id"));
	json_object_set_new(template, "snapshot", json_string(name.text));

	auto_claim struct claim claim = claim_take("%s", name.text);
	if (templates_admit(&request->tenant, template, err) < 0 ||
	    backend_do("vm.snapshot",
		       json_pack("{ss ss}", "vm", json_text(lease, "id"), "name", name.text),
		       err) < 0)
		return error_result(err);
	return publish(request, 201, template, &claim, err);
}
