/* Matches a request to an operation of docs/openapi.yaml, and checks it against that. */
#include "sandbox/e2b/e2b.h"
#include "sandbox/routes/routes.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/formats.h"

#define MAX_BODY (32 * MIB) /* Of one that is held in memory. */
#define MAX_FILE (64 * GIB)

int route_describe(struct request *request, struct error *err)
{
	(void)err;
	return http_reply_text(request, 200, "application/json", text_format("%s\n", OPENAPI_JSON));
}

/* tools/lib/openapi_tables.py makes one of each operation in docs/openapi.yaml. */
static const struct operation {
	const char *name, *method, *pattern;
	const struct field *params; /* In the path, the query and the headers. */
	const char *const *query_names, *const *header_names; /* Each list ends with NULL. */
	bool is_public;
	bool keeps_pause; /* Any other operation on a sandbox resumes it first. */
	route_fn *run;
	const struct field *body; /* If it is JSON. */
	take_fn *take;		  /* If it is anything else. */
} operations[] = { OPENAPI_OPERATIONS };

static int authenticate(struct request *request, struct error *err)
{
	const char *header = http_header(request, "Authorization");
	size_t scheme = strlen("Bearer ");

	if (!header || strncasecmp(header, "Bearer ", scheme) != 0)
		return error_set(err, EKEYREJECTED,
				 "a token is needed: send \"Authorization: Bearer TOKEN\"");
	return http_admit(request, header + scheme + strspn(header + scheme, " "), NULL, err);
}

/* Also lists the path's methods in `allow`. */
static const struct operation *find_operation(struct request *request)
{
	const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
	char *end = request->allow;

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
		auto_json json_t *params = http_match(operations[i].pattern, request->target);
		if (params && strcasecmp(operations[i].method, method) == 0) {
			request->params = take_ptr(params);
			return &operations[i];
		}
		if (params)
			end = stpcpy(stpcpy(end, request->allow[0] ? ", " : ""),
				     operations[i].method);
	}
	return NULL;
}

static int take_parameters(struct request *request, struct error *err)
{
	const struct operation *operation = request->operation;
	const json_t *value;
	const char *key;

	for (const char *const *name = operation->query_names; name && *name; name++)
		json_object_set_new(request->params, *name, http_query(request, *name));
	for (const char *const *name = operation->header_names; name && *name; name++)
		json_object_set_new(request->params, *name,
				    json_string_nocheck(http_header(request, *name)));
	json_object_foreach (request->params, key, value) {
		auto_json json_t *valid =
			json_stringn(json_string_value(value), json_string_length(value));
		if (!valid)
			return error_set(err, EINVAL, "the parameter %s is not UTF-8", key);
	}
	return schema_check(operation->params, request->params, "parameter", err);
}

/* A request that is repeated with its key may find that its sandbox has gone since. */
static int find_lease(struct request *request, struct error *err)
{
	const char *id = json_text(request->params, "id");
	if (!id[0])
		return 0;
	if (!(request->lease = leases_find(request->tenant.name, id, err)))
		return json_object_get(request->params, "Idempotency-Key") ? 0 : error_result(err);
	return request->operation->keeps_pause ? 0 : leases_end_pause(&request->lease, err);
}

static int run_operation(struct request *request, struct error *err)
{
	const struct operation *operation = request->operation;

	if ((!operation->body ||
	     (http_parse_body(request, err) == 0 &&
	      schema_check(operation->body, request->body, "field", err) == 0)) &&
	    operation->run(request, err) == 0)
		return 0;
	/* The removal of a VM cancels the calls on it, and to retry those is of no use. */
	const char *id = json_text(request->params, "id");
	if (err->code == ECONNRESET && id[0] && !leases_have(id))
		return error_set(err, EHOSTDOWN, "the sandbox was destroyed meanwhile");
	return error_result(err);
}

int routes_find(struct request *request, struct error *err)
{
	backend_may_start_daemon = true;
	request->name = "preview";
	request->max_body = MAX_BODY;
	if (preview_is_meant(request))
		return preview_admit(request, err);
	if (e2b_is_meant(request))
		return e2b_admit(request, err);

	const struct operation *operation = request->operation = find_operation(request);
	if (!(operation && operation->is_public) && authenticate(request, err) < 0)
		return error_result(err);
	if (!operation && !request->allow[0])
		return error_set(err, ENOENT, "no such route: %.200s; /openapi.json lists them",
				 request->target);
	if (!operation)
		return error_set(err, EBADRQC, "this route takes %s, not %.20s", request->allow,
				 request->method);

	request->name = operation->name;
	request->run = run_operation;
	request->take = operation->take;
	if (!operation->body)
		request->max_body = operation->take ? MAX_FILE : operation->is_public ? 0 : MIB;
	return take_parameters(request, err) < 0 ? error_result(err) : find_lease(request, err);
}
