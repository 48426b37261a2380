#include "sandbox/http/server.h"

#include <microhttpd.h>
#include <poll.h>
#include <stdatomic.h>

#include "base/loop.h"
#include "sandbox/util/metrics.h"

#define MAX_CONNECTIONS 4096U
#define CONNECTION_MEMORY (64 * KIB) /* Which also bounds the headers. */
#define STACK_SIZE (512 * KIB)
#define REPLY_BLOCK (32 * KIB)
/* Many clients read no reply until they have sent everything, so this much is read in vain. */
#define MAX_DISCARDED (128 * MIB)

static const struct refusal {
	unsigned status;
	const char *code;
	int causes[7];
	bool is_passing;
} refusals[] = {
	{ 500, "internal" },
	{ 400, "invalid", { EINVAL, EISDIR, ENOTDIR, ELOOP, ENAMETOOLONG, EPIPE } },
	{ 401, "unauthorized", { EKEYREJECTED } },
	{ 403, "forbidden", { EACCES, EPERM, EROFS } },
	{ 403, "expired", { EKEYEXPIRED } },
	{ 404, "not_found", { ENOENT } },
	{ 405, "method_not_allowed", { EBADRQC } },
	{ 409, "conflict", { EEXIST, EBUSY, ECANCELED, EBADMSG } },
	{ 409, "ended", { EHOSTDOWN } },
	{ 413, "too_large", { EFBIG, E2BIG } },
	{ 422, "refused", { ENOEXEC, ENOTSUP } },
	{ 429, "quota", { EDQUOT } },
	{ 429, "busy", { EUSERS }, .is_passing = true },
	{ 502, "bad_gateway", { EPROTO, ENOTCONN } },
	{ 503, "unavailable", { ECONNREFUSED, EAGAIN }, .is_passing = true },
	{ 503, "interrupted", { ECONNRESET }, .is_passing = true },
	{ 503, "host_full", { ENOMEM, EADDRNOTAVAIL, EMFILE, ENFILE }, .is_passing = true },
	{ 504, "timed_out", { ETIMEDOUT, ETIME } },
	{ 507, "store_full", { ENOSPC } },
};

struct exchange {
	struct request request;
	struct MHD_Connection *connection;
	bool has_begun;
	uint64_t received;
	struct error failure; /* Its code is zero until the request is refused. */

	struct MHD_Response *response;
	unsigned status;
	give_fn *give;
	upgrade_fn *upgrade;
	const char *piece;
	size_t piece_size;
};

static struct MHD_Daemon *server;
static route_fn *route;
static atomic_size_t active_requests;
static atomic_bool is_draining;

static struct exchange *exchange_of(const struct request *request)
{
	return container_of(request, struct exchange, request);
}

const char *http_header(const struct request *request, const char *name)
{
	return MHD_lookup_connection_value(exchange_of(request)->connection, MHD_HEADER_KIND, name);
}

json_t *http_query(const struct request *request, const char *name)
{
	const char *value = NULL;
	size_t size;
	MHD_lookup_connection_value_n(exchange_of(request)->connection, MHD_GET_ARGUMENT_KIND, name,
				      strlen(name), &value, &size);
	return value ? json_stringn_nocheck(value, size) : NULL;
}

static enum MHD_Result list_header(void *list, enum MHD_ValueKind kind, const char *name,
				   const char *value)
{
	(void)kind;
	json_array_append_new(list, json_pack("[oo]", json_string_nocheck(name),
					      json_string_nocheck(value ?: "")));
	return MHD_YES;
}

json_t *http_headers(const struct request *request)
{
	json_t *list = json_array();
	MHD_get_connection_values(exchange_of(request)->connection, MHD_HEADER_KIND, list_header,
				  list);
	return list;
}

void http_add_header(struct request *request, const char *name, const char *value)
{
	MHD_add_response_header(exchange_of(request)->response, name, value);
}

static int set_response(struct request *request, unsigned status, const char *type,
			struct MHD_Response *response)
{
	exchange_of(request)->status = status;
	exchange_of(request)->response = allocated(response);
	if (type)
		http_add_header(request, "Content-Type", type);
	return 0;
}

int http_reply_text(struct request *request, unsigned status, const char *type, char *text)
{
	struct MHD_Response *response = MHD_create_response_from_buffer(
		text ? strlen(text) : 0, text, MHD_RESPMEM_MUST_FREE);
	return set_response(request, status, type, response);
}

int http_reply(struct request *request, unsigned status, json_t *body)
{
	struct bytes text = { 0 };
	if (body)
		bytes_add_line(&text, body);
	return http_reply_text(request, status, body ? "application/json" : NULL, text.data);
}

static unsigned timeout_s(void)
{
	return (unsigned)DIV_ROUND_UP(settings.client_timeout_ms, 1000);
}

/* The time that went on a guest is not the client's. Lifting the timeout restarts its clock. */
static void restart_timeout(const struct exchange *exchange)
{
	MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
	MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, timeout_s());
}

static ssize_t on_room(void *argument, uint64_t position, char *buffer, size_t room)
{
	struct exchange *exchange = argument;
	struct error err;
	(void)position;

	if (exchange->piece_size == 0) {
		const void *data = NULL;
		ssize_t size = exchange->give(&exchange->request, &data, &err);
		restart_timeout(exchange);
		if (size <= 0)
			return size ? MHD_CONTENT_READER_END_WITH_ERROR
				    : MHD_CONTENT_READER_END_OF_STREAM;
		exchange->piece = data;
		exchange->piece_size = (size_t)size;
	}

	size_t size = MIN(room, exchange->piece_size);
	memcpy(buffer, exchange->piece, size);
	exchange->piece += size;
	exchange->piece_size -= size;
	return (ssize_t)size;
}

int http_reply_stream(struct request *request, unsigned status, const char *type, uint64_t size,
		      give_fn *give)
{
	struct exchange *exchange = exchange_of(request);
	exchange->give = give;
	return set_response(
		request, status, type,
		MHD_create_response_from_callback(size, REPLY_BLOCK, on_room, exchange, NULL));
}

static void on_upgrade(void *argument, struct MHD_Connection *connection, void *state,
		       const char *early, size_t size, MHD_socket socket,
		       struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *exchange = argument;
	(void)connection, (void)state;
	exchange->upgrade(&exchange->request, socket, early, size);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

int http_reply_upgrade(struct request *request, upgrade_fn *upgrade)
{
	struct exchange *exchange = exchange_of(request);
	exchange->upgrade = upgrade;
	return set_response(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
			    MHD_create_response_for_upgrade(on_upgrade, exchange));
}

static const struct refusal *find_refusal(const struct error *err)
{
	for (const struct refusal *each = refusals; each < refusals + ARRAY_SIZE(refusals); each++)
		for (const int *cause = each->causes; *cause; cause++)
			if (*cause == err->code)
				return each;
	return &refusals[0];
}

json_t *http_describe_error(const struct error *err)
{
	return json_pack("{s{ss so}}", "error", "code", find_refusal(err)->code, "message",
			 json_printable(err->message));
}

static void refuse(struct request *request, const struct error *err)
{
	const struct refusal *refusal = find_refusal(err);

	if (request->refuse)
		request->refuse(request, refusal->status, err);
	else
		http_reply(request, refusal->status, http_describe_error(err));
	if (refusal->is_passing)
		http_add_header(request, "Retry-After", "1");
	if (refusal->status == MHD_HTTP_UNAUTHORIZED)
		http_add_header(request, "WWW-Authenticate", "Bearer");
	if (refusal->status == MHD_HTTP_METHOD_NOT_ALLOWED)
		http_add_header(request, "Allow", request->allow);
	if (refusal->status == MHD_HTTP_INTERNAL_SERVER_ERROR)
		daemon_log("%s: %s", request->name, err->message);
}

static enum MHD_Result answer(struct exchange *exchange)
{
	struct request *request = &exchange->request;
	struct error err;

	if (exchange->failure.code)
		refuse(request, &exchange->failure);
	else if (request->run(request, &err) < 0)
		refuse(request, &err);
	restart_timeout(exchange);

	char status[16];
	(void)snprintf(status, sizeof(status), "%u", exchange->status);
	metrics_count("requests_total", request->tenant.name, status, 1);
	return MHD_queue_response(exchange->connection, exchange->status, exchange->response);
}

static int check_size(const struct request *request, uint64_t size, struct error *err)
{
	if (size <= request->max_body)
		return 0;
	return error_set(err, EFBIG, "the body is over the limit of %ju MiB",
			 (uintmax_t)(request->max_body / MIB));
}

static enum MHD_Result begin(struct exchange *exchange)
{
	struct request *request = &exchange->request;
	uint64_t size = strtoull(http_header(request, "Content-Length") ?: "0", NULL, 10);
	struct error err;

	exchange->has_begun = true;
	active_requests++;
	request->socket =
		MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
			->connect_fd;
	if (is_draining)
		error_format(&err, EAGAIN, "the service is restarting; try again");
	else if (route(request, &err) == 0 && check_size(request, size, &err) == 0)
		return MHD_YES;

	exchange->failure = err;
	return size > MAX_DISCARDED || http_header(request, "Expect") ? answer(exchange) : MHD_YES;
}

/* libmicrohttpd can give no reply in the middle of a body, but only hang up. */
static enum MHD_Result receive(struct exchange *exchange, const char *data, size_t size)
{
	struct request *request = &exchange->request;
	struct error err;

	exchange->received += size;
	if (exchange->failure.code)
		return exchange->received > MAX_DISCARDED + request->max_body ? MHD_NO : MHD_YES;

	if (check_size(request, exchange->received, &err) < 0 ||
	    (request->take && request->take(request, data, size, &err) < 0))
		exchange->failure = err;
	else if (!request->take)
		bytes_add(&request->content, data, size);
	restart_timeout(exchange);
	return MHD_YES;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *data,
				  size_t *size, void **state)
{
	struct exchange *exchange = *state;
	size_t offered = *size;
	(void)unused, (void)connection, (void)path, (void)version;

	exchange->request.method = method;
	*size = 0;
	if (!exchange->has_begun)
		return begin(exchange);
	return offered ? receive(exchange, data, offered) : answer(exchange);
}

static void *on_target(void *unused, const char *target, struct MHD_Connection *connection)
{
	struct exchange *exchange = allocated(calloc(1, sizeof(*exchange)));
	(void)unused;
	exchange->connection = connection;
	exchange->request.spool = -1;
	exchange->request.began = now_ns();
	exchange->request.target = allocated(strdup(target ?: ""));
	return exchange;
}

static void on_end(void *unused, struct MHD_Connection *connection, void **state,
		   enum MHD_RequestTerminationCode how)
{
	auto_free struct exchange *exchange = take_ptr(*state);
	(void)unused, (void)connection, (void)how;
	if (!exchange)
		return;

	struct request *request = &exchange->request;
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	if (request->drop)
		request->drop(request->context);
	if (request->tenant.name[0])
		quota_add(request->tenant.name, QUOTA_REQUESTS, -1);
	record_drop(&request->lease);
	json_decref(request->params);
	json_decref(request->body);
	bytes_free(&request->content);
	close_fd(&request->spool);
	free(request->target);
	active_requests -= exchange->has_begun;
}

int http_start(int listener, route_fn *router, struct error *err)
{
	struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, listener },
		{ MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS },
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY },
		{ MHD_OPTION_CONNECTION_TIMEOUT, timeout_s() },
		{ MHD_OPTION_THREAD_STACK_SIZE, STACK_SIZE },
		{ MHD_OPTION_END },
	};

	route = router;
	server = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
					  MHD_USE_ITC | MHD_ALLOW_UPGRADE,
				  0, NULL, NULL, on_request, NULL, MHD_OPTION_ARRAY, options,
				  MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
				  MHD_OPTION_NOTIFY_COMPLETED, on_end, NULL, MHD_OPTION_END);
	return server ? 0 : error_errno(err, "starting the HTTP server");
}

bool http_drain(uint64_t deadline)
{
	MHD_quiesce_daemon(server);
	is_draining = true;
	while (active_requests > 0 && now_ns() < deadline)
		poll(NULL, 0, 10);
	return active_requests == 0;
}
