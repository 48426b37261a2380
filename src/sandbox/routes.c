#include "sandbox/routes.h"

#include "sandbox/backend.h"
#include "sandbox/leases.h"
#include "sandbox/openapi.h"
#include "sandbox/preview.h"
#include "sandbox/schema.h"

#define MAX_FILE (64 * GIB)
#define HEALTH_TIMEOUT_MS 5000
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static json_t *document;

static int route_describe(struct request *request, struct error *err)
{
	(void)err;
	return http_reply(request, 200, json_incref(document));
}

static int route_health(struct request *request, struct error *err)
{
	auto_json json_t *version =
		backend_call(&(struct call){ "version", NULL, HEALTH_TIMEOUT_MS }, err);
	if (!version)
		return error_set(err, EAGAIN, "vmforkd does not answer");
	return http_reply(request, 200, json_pack("{ss}", "version", VMFORK_VERSION));
}

/* Each operationId is the name of a function. */
static const struct {
	const char *id;
	route_fn *run;
} operations[] = { OPENAPI_OPERATIONS };

void routes_init(void)
{
	document = allocated(json_loads(OPENAPI_JSON, 0, NULL));
}

json_t *request_lease(const struct request *request, struct error *err)
{
	return leases_find(request->tenant.name, json_text(request->params, "id"), err);
}

static int authenticate(struct request *request, struct error *err)
{
	const char *header = http_header(request, "Authorization");
	size_t scheme = strlen("Bearer ");
	struct tenant tenant;

	if (!header || strncasecmp(header, "Bearer ", scheme) != 0)
		return error_set(err, EKEYREJECTED,
				 "a token is needed: send \"Authorization: Bearer TOKEN\"");
	if (!tenants_find_by_token(header + scheme + strspn(header + scheme, " "), &tenant))
		return error_set(err, EKEYREJECTED, "the service knows no such token");
	if (quota_take(&tenant, QUOTA_REQUESTS, 1, err) < 0)
		return error_result(err);
	request->tenant = tenant;
	return 0;
}

/* The values of the pattern's {parameters}, or NULL. No name or id needs any escape. */
static json_t *match(const char *pattern, const char *target)
{
	auto_json json_t *params = json_object();

	while (*pattern) {
		size_t length = strcspn(pattern, "}"), size = strcspn(target, "/?");
		if (*pattern == '{' && size > 0) {
			json_object_setn_new(params, pattern + 1, length - 1,
					     json_stringn_nocheck(target, size));
			pattern += length + 1;
			target += size;
		} else if (*pattern++ != *target++) {
			return NULL;
		}
	}
	return !*target || *target == '?' ? take_ptr(params) : NULL;
}

static const json_t *find_path(struct request *request)
{
	const char *pattern;
	const json_t *path;

	json_object_foreach (json_object_get(document, "paths"), pattern, path)
		if ((request->params = match(pattern, request->target)))
			return path;
	return NULL;
}

static void find_operation(struct request *request, const json_t *path)
{
	const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method, *key;
	const json_t *operation;
	char *end = request->allow;

	json_object_foreach ((json_t *)path, key, operation) {
		if (!json_is_object(operation))
			continue;
		if (strcasecmp(key, method) == 0)
			request->operation = operation;
		end = stpcpy(end, end == request->allow ? "" : ", ");
		for (const char *c = key; *c; c++)
			*end++ = (char)toupper((unsigned char)*c);
	}
}

static int take_parameter(struct request *request, const json_t *parameter, struct error *err)
{
	const char *name = json_text(parameter, "name");
	auto_json json_t *given = json_text_is(parameter, "in", "path")
					  ? json_incref(json_object_get(request->params, name))
				  : json_text_is(parameter, "in", "query")
					  ? http_query(request, name)
					  : json_string_nocheck(http_header(request, name));
	if (!given)
		return json_flag(parameter, "required")
			       ? error_set(err, EINVAL, "the parameter %s is missing", name)
			       : 0;

	auto_json json_t *valid = json_stringn(json_string_value(given), json_string_length(given));
	if (!valid)
		return error_set(err, EINVAL, "the parameter %s is not UTF-8", name);
	json_t *value = schema_apply(json_object_get(parameter, "schema"), valid, name, err);
	return value ? json_object_set_new(request->params, name, value) : error_result(err);
}

static int take_parameters(struct request *request, const json_t *owner, struct error *err)
{
	const json_t *list = json_object_get(owner, "parameters");
	for (size_t i = 0; i < json_array_size(list); i++)
		if (take_parameter(request, json_array_get(list, i), err) < 0)
			return error_result(err);
	return 0;
}

static int parse_body(struct request *request, const json_t *schema, struct error *err)
{
	const char *text = bytes_text(&request->content);
	size_t skipped = starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
	json_error_t problem = { 0 };

	auto_json json_t *given =
		strspn(text + skipped, " \t\r\n") == request->content.size - skipped
			? json_object()
			: json_loadb(text + skipped, request->content.size - skipped, flags,
				     &problem);
	bytes_free(&request->content);
	if (!given)
		return error_set(err, EINVAL, "the body is not valid JSON: line %d: %s",
				 problem.line, problem.text);
	request->body = schema_apply(schema, given, NULL, err);
	return request->body ? 0 : error_result(err);
}

static route_fn *function_of(const json_t *operation)
{
	size_t i = 0;
	while (!json_text_is(operation, "operationId", operations[i].id))
		i++;
	return operations[i].run;
}

static int run_operation(struct request *request, struct error *err)
{
	json_t *schema;
	if (json_unpack((json_t *)request->operation, "{s{s{s{so}}}}", "requestBody", "content",
			"application/json", "schema", &schema) == 0 &&
	    parse_body(request, schema, err) < 0)
		return error_result(err);
	return function_of(request->operation)(request, err);
}

int routes_find(struct request *request, struct error *err)
{
	request->max_body = MAX_BODY;
	if (preview_is_meant(request))
		return preview_admit(request, err);

	const json_t *path = find_path(request);
	find_operation(request, path);
	if (!json_object_get(request->operation, "security") && authenticate(request, err) < 0)
		return error_result(err);
	if (!path)
		return error_set(err, ENOENT, "no such route: %.200s; /openapi.json lists them",
				 request->target);
	if (!request->operation)
		return error_set(err, EBADRQC, "this route takes %s, not %.20s", request->allow,
				 request->method);

	request->run = run_operation;
	if (!json_object_get(request->operation, "requestBody")) {
		request->max_body = request->tenant.name[0] ? MIB : 0;
	} else if (function_of(request->operation) == route_write_file) {
		request->take = take_file;
		request->max_body = MAX_FILE;
	}
	if (take_parameters(request, path, err) < 0)
		return error_result(err);
	return take_parameters(request, request->operation, err);
}
