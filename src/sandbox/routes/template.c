/* Routes that make, look at and remove templates. */
#include "sandbox/model/pool.h"
#include "sandbox/model/publish.h"
#include "sandbox/model/reconcile.h"
#include "sandbox/routes/routes.h"

static json_t *describe(const struct template *shown)
{
	struct error failure;
	struct pool_size ready = pool_count_ready(shown, &failure);
	return json_pack("{ss ss so ss? sI sI so so so?}", "id", shown->id, "name", shown->name,
			 "created", json_date(shown->created_ms), "sandbox", shown->sandbox, "cpus",
			 shown->profile.cpus, "memory", shown->profile.memory, "pool",
			 pool_size_encode(shown->pool), "ready", pool_size_encode(ready), "error",
			 failure.code ? json_printable(failure.message) : NULL);
}

/* This and the next reconcile first, so that a VM that they call ready was alive just now. */
int route_list_templates(struct request *request, struct error *err)
{
	auto_json json_t *states = reconcile_states(err);
	if (!states)
		return error_result(err);

	auto_records struct template **templates = templates_of(request->tenant.name);
	json_t *list = json_array();
	for (struct template **each = templates; *each; each++)
		json_array_append_new(list, describe(*each));
	return http_reply(request, 200, json_pack("{so}", "templates", list));
}

int route_get_template(struct request *request, struct error *err)
{
	auto_record struct template *found =
		templates_find(request->tenant.name, json_text(request->params, "name"), err);
	auto_json json_t *states = found ? reconcile_states(err) : NULL;
	return states ? http_reply(request, 200, describe(found)) : error_result(err);
}

static struct publish_options options_of(const struct request *request)
{
	const json_t *pool = json_object_get(request->body, "pool");
	return (struct publish_options){ &request->tenant, json_text_or_null(request->body, "name"),
					 pool_size_decode(pool), pool };
}

int route_update_template(struct request *request, struct error *err)
{
	auto_record struct template *changed =
		templates_set_pool(&request->tenant, json_text(request->params, "name"),
				   options_of(request).pool, err);
	return changed ? http_reply(request, 200, describe(changed)) : error_result(err);
}

int route_delete_template(struct request *request, struct error *err)
{
	if (templates_remove(request->tenant.name, json_text(request->params, "name"), err) < 0)
		return error_result(err);
	return http_reply(request, 204, NULL);
}

int route_create_template(struct request *request, struct error *err)
{
	struct publish_options options = options_of(request);
	bool was_built;
	auto_record struct template *made = publish_spec(&options, request->body, &was_built, err);
	return made ? http_reply(request, was_built ? 201 : 200, describe(made))
		    : error_result(err);
}

int route_snapshot(struct request *request, struct error *err)
{
	struct publish_options options = options_of(request);
	auto_record struct template *made = publish_sandbox(&options, request->lease, err);
	return made ? http_reply(request, 201, describe(made)) : error_result(err);
}
