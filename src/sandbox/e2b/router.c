#include "sandbox/e2b/parts.h"
#include "sandbox/http/python.h"
#include "sandbox/model/interpreter.h"

#define MAX_FILE (64 * GIB)

/* What a request must show, and what form its body has. */
enum kind {
	CONTROL, /* A tenant's token. An {id} is one of its sandboxes. */
	UPLOAD,	 /* Nothing but the URL that a build has given. */
	PLAIN,	 /* From here on, a sandbox's token. */
	UNARY,
	STREAM,
	STREAM_IN,
	PYTHON,
};

static int healthy(struct request *request, struct error *err)
{
	(void)err;
	return http_reply(request, 204, NULL);
}

static int python(struct request *request, struct error *err)
{
	return python_pass(request, request->target, request->body, true, err);
}

static const struct route {
	enum kind kind;
	const char *method, *pattern;
	route_fn *run;
	take_fn *take;
} routes[] = {
	{ CONTROL, "POST", "/sandboxes", e2b_create },
	{ CONTROL, "POST", "/v2/sandboxes", e2b_create },
	{ CONTROL, "GET", "/sandboxes", e2b_list },
	{ CONTROL, "GET", "/v2/sandboxes", e2b_list },
	{ CONTROL, "GET", "/sandboxes/{id}", e2b_get },
	{ CONTROL, "DELETE", "/sandboxes/{id}", e2b_kill },
	{ CONTROL, "POST", "/sandboxes/{id}/connect", e2b_connect },
	{ CONTROL, "POST", "/v2/sandboxes/{id}/connect", e2b_connect },
	{ CONTROL, "POST", "/sandboxes/{id}/timeout", e2b_timeout },
	{ CONTROL, "POST", "/sandboxes/{id}/pause", e2b_pause },
	{ CONTROL, "POST", "/sandboxes/{id}/fork", e2b_fork },
	{ CONTROL, "PUT", "/sandboxes/{id}/network", e2b_network },
	{ CONTROL, "GET", "/sandboxes/{id}/metrics", e2b_metrics },
	{ CONTROL, "POST", "/sandboxes/{id}/snapshots", e2b_snapshot },
	{ CONTROL, "GET", "/snapshots", e2b_list_snapshots },
	{ CONTROL, "POST", "/templates/tags", e2b_assign_tags },
	{ CONTROL, "DELETE", "/templates/tags", e2b_remove_tags },
	{ CONTROL, "GET", "/templates/aliases/{name}", e2b_find_alias },
	{ CONTROL, "GET", "/templates/{name}/tags", e2b_list_tags },
	{ CONTROL, "DELETE", "/templates/{name}", e2b_delete_template },
	{ CONTROL, "POST", "/v3/templates", e2b_request_build },
	{ CONTROL, "GET", "/templates/{name}/files/{hash}", e2b_link_upload },
	{ UPLOAD, "PUT", "/templates/uploads/{build}/{hash}", e2b_finish_upload, http_spool },
	{ CONTROL, "POST", "/v2/templates/{name}/builds/{build}", e2b_start_build },
	{ CONTROL, "GET", "/templates/{name}/builds/{build}/status", e2b_build_status },

	{ PLAIN, "GET", "/health", healthy },
	{ PLAIN, "GET", "/files", e2b_download },
	{ PLAIN, "POST", "/files", e2b_upload, e2b_take_upload },
	{ STREAM, "POST", "/process.Process/Start", e2b_start },
	{ STREAM, "POST", "/process.Process/Connect", e2b_follow },
	{ UNARY, "POST", "/process.Process/List", e2b_list_processes },
	{ UNARY, "POST", "/process.Process/SendInput", e2b_send_input },
	{ STREAM_IN, "POST", "/process.Process/StreamInput", e2b_stream_input },
	{ UNARY, "POST", "/process.Process/SendSignal", e2b_send_signal },
	{ UNARY, "POST", "/process.Process/CloseStdin", e2b_close_stdin },
	{ UNARY, "POST", "/process.Process/Update", e2b_update },
	{ UNARY, "POST", "/filesystem.Filesystem/Stat", e2b_stat },
	{ UNARY, "POST", "/filesystem.Filesystem/MakeDir", e2b_make_dir },
	{ UNARY, "POST", "/filesystem.Filesystem/Move", e2b_move },
	{ UNARY, "POST", "/filesystem.Filesystem/ListDir", e2b_list_dir },
	{ UNARY, "POST", "/filesystem.Filesystem/Remove", e2b_remove },
	{ STREAM, "POST", "/filesystem.Filesystem/WatchDir", e2b_watch_dir },
	{ UNARY, "POST", "/filesystem.Filesystem/CreateWatcher", e2b_create_watcher },
	{ UNARY, "POST", "/filesystem.Filesystem/GetWatcherEvents", e2b_get_watcher_events },
	{ UNARY, "POST", "/filesystem.Filesystem/RemoveWatcher", e2b_remove_watcher },

	{ PYTHON, "POST", "/execute", python },
	{ PYTHON, "GET", "/contexts", python },
	{ PYTHON, "POST", "/contexts", python },
	{ PYTHON, "DELETE", "/contexts/{context}", python },
	{ PYTHON, "POST", "/contexts/{context}/restart", python },
};

/* Gives the values of its {parameters} too, unless `params` is NULL. */
static const struct route *find_route(const struct request *request, json_t **params)
{
	for (const struct route *each = routes; each < routes + ARRAY_SIZE(routes); each++) {
		auto_json json_t *found = strcmp(each->method, request->method) == 0
						  ? http_match(each->pattern, request->target)
						  : NULL;
		if (!found)
			continue;
		if (params)
			*params = take_ptr(found);
		return each;
	}
	return NULL;
}

bool e2b_is_meant(const struct request *request)
{
	char id[NAME_SIZE];

	if (e2b_addressee(request, id))
		return true;
	return find_route(request, NULL) ||
	       (http_header(request, "X-API-Key") && !http_header(request, "Authorization"));
}

/* The SDKs know a sandbox that has gone, or does not run, by a 502 with these words. */
static int refuse(struct request *request, unsigned status, const struct error *err)
{
	const struct route *route = find_route(request, NULL);
	struct error told = *err;

	if (err->code == EHOSTDOWN && (!route || route->kind >= PLAIN)) {
		status = 502;
		error_prefix(&told, "The sandbox was not found");
	}
	if (route && route->kind >= UNARY && route->kind <= STREAM_IN)
		return rpc_refuse(request, status, &told);
	/* They have no place for a refusal that is not the request's fault. */
	status = status == 422 || status == 413 ? 400 : status;
	return http_reply(
		request, status,
		json_pack("{si so}", "code", status, "message", json_printable(told.message)));
}

static int run_route(struct request *request, struct error *err)
{
	const struct route *route = find_route(request, NULL);

	if (route->kind == STREAM && rpc_open_envelope(request, err) < 0)
		return error_result(err);
	if (!route->take && route->kind != STREAM_IN && http_parse_body(request, err) < 0)
		return error_result(err);
	return route->run(request, err);
}

static int admit_tenant(struct request *request, struct error *err)
{
	const char *token = http_header(request, "X-API-Key"),
		   *id = json_text(request->params, "id");

	if (!token)
		return error_set(err, EKEYREJECTED, "a token is needed: send \"X-API-Key: TOKEN\"");
	if (http_admit(request, token, NULL, err) < 0 ||
	    (id[0] && !(request->lease = leases_find(request->tenant.name, id, err))))
		return error_result(err);
	return 0;
}

int e2b_admit(struct request *request, struct error *err)
{
	char id[NAME_SIZE] = "";
	uint16_t port = e2b_addressee(request, id);

	request->name = "e2b";
	request->refuse = refuse;
	if (port && port != ENVD_PORT && port != INTERPRETER_PORT) {
		proxy_route(request, port, 0, NO_DEADLINE);
		return e2b_enter(request, id, port, err);
	}

	const struct route *route = find_route(request, &request->params);
	if (!route)
		return error_set(err, ENOTSUP,
				 "vmfork does not have this part of E2B's API: %.20s %.200s",
				 request->method, request->target);
	request->name = route->pattern;
	request->run = run_route;
	request->take = route->take;
	if (route->take)
		request->max_body = MAX_FILE;
	if (route->kind == UPLOAD)
		return e2b_admit_upload(request, err);
	if (route->kind == CONTROL)
		return admit_tenant(request, err);
	return e2b_enter(request, id, route->kind == PYTHON ? INTERPRETER_PORT : ENVD_PORT, err);
}
