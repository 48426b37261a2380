#include "daemon/api/server.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/api/owners.h"
#include "daemon/ops/ops.h"
#include "service/allocated.h"
#include "wire/daemon_protocol.h"

#define SEND_TIMEOUT_S 30
#define MAX_NESTING 32
#define MAX_CLIENTS_OF_A_USER 2048
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct client {
	int socket;
	struct peer peer;
	char owner[OWNER_SIZE];
	LIST_ENTRY(client) link;

	FILE *input; /* Owns the socket. */
	char *line;
	size_t capacity;
};

static LIST_HEAD(, client) clients;
static size_t client_count; /* Atomic. */
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;

static int rpc_code(int errno_code)
{
	/* The daemon's own EPROTO is about a guest, and not about the request. */
	static const struct rpc_error codes[] = { { RPC_NoSuchMethod, ENOSYS },
						  { RPC_Other, EPROTO },
						  RPC_ERRORS };

	for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
		if (codes[i].errno_code == errno_code)
			return codes[i].rpc_code;
	return RPC_Other;
}

/* Takes `body`. Returns false if the client has gone. */
static bool reply(struct client *client, json_t *id, const char *kind, json_t *body, int fd)
{
	auto_json json_t *message =
		json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", id, kind, body);
	auto_free char *line = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(12));
	if (!line)
		return false;

	size_t length = strlen(line);
	line[length] = '\n';
	return send_with_fds(client->socket, line, length + 1, &fd, fd >= 0) == 0;
}

static bool refuse(struct client *client, json_t *id, int code, const char *message, json_t *data)
{
	return reply(client, id, "error",
		     json_pack("{si so so*}", "code", code, "message", json_printable(message),
			       "data", data),
		     -1);
}

static bool answer(struct client *client, json_t *id, struct call *call,
		   const struct error *failure)
{
	if (failure)
		return refuse(client, id, rpc_code(failure->code), failure->message,
			      failure->code == ENOEXEC
				      ? json_pack("{si}", "exit_status", call->exit_status)
				      : NULL);

	json_t *result = call->result ? take_ptr(call->result) : json_object();
	if (json_array_size(call->operation.warnings))
		json_object_set(result, "warnings", call->operation.warnings);
	return reply(client, id, "result", result, call->result_fd);
}

/* A request without an id is a notification, and is not answered. */
static bool serve_call(struct client *client, json_t *id, const char *method, const json_t *request)
{
	struct error err;
	json_t *params = json_object_get(request, "params");
	struct call call = {
		.connections = __atomic_load_n(&client_count, __ATOMIC_RELAXED),
		.cancels_on_hangup = json_is_true(json_object_get(request, "cancel_on_hangup")),
		.operation.warnings = json_array(),
		.peer = &client->peer,
		.owner = client->owner,
		.socket = client->socket,
		.params = json_is_object(params) ? json_incref(params) : json_object(),
		.result_fd = -1,
		.exit_status = 125,
	};

	int result = params && !json_is_object(params) && !json_is_null(params)
			     ? error_set(&err, EINVAL, "params must be an object")
			     : methods_call(method, &call, &err);
	operation_begin_reply();
	bool connected = !id || answer(client, id, &call, result < 0 ? &err : NULL);
	operation_end(&call.operation);

	if (call.after_reply == EXIT_DAEMON) {
		shutdown_retire_socket();
		shutdown_exit();
	}
	if (call.after_reply == STOP_DAEMON)
		kill(getpid(), SIGTERM);
	json_decref(call.params);
	json_decref(call.result);
	json_decref(call.operation.warnings);
	close_fd(&call.result_fd);
	free(call.key);
	return connected;
}

static bool is_too_deep(const char *text)
{
	bool in_string = false;
	for (int depth = 0; *text; text++) {
		if (in_string && *text == '\\' && text[1])
			text++;
		else if (*text == '"')
			in_string = !in_string;
		else if (!in_string)
			depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
		if (depth > MAX_NESTING)
			return true;
	}
	return false;
}

static bool serve_line(struct client *client, const char *line, size_t length)
{
	if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
		line += strlen(BYTE_ORDER_MARK);
		length -= strlen(BYTE_ORDER_MARK);
	}
	if (strspn(line, " \t\r") == length)
		return true;
	if (is_too_deep(line))
		return refuse(client, NULL, RPC_ParseError,
			      "the request is nested too deeply: the limit is 32", NULL);

	json_error_t problem;
	auto_json json_t *request = json_loadb(line, length, JSON_DECODE_ANY, &problem);
	if (!request) {
		char message[256];
		(void)snprintf(message, sizeof(message), "malformed JSON at byte %d: %s",
			       problem.position, problem.text);
		return refuse(client, NULL, RPC_ParseError, message, NULL);
	}

	json_t *id = json_object_get(request, "id");
	const char *version = json_string_value(json_object_get(request, "jsonrpc"));
	const char *method = json_string_value(json_object_get(request, "method"));
	bool valid_id = !id || json_is_null(id) || json_is_string(id) || json_is_number(id);
	if (!version || strcmp(version, "2.0") != 0 || !method || !valid_id)
		return refuse(
			client, valid_id ? id : NULL, RPC_InvalidRequest,
			"a request is one object, with \"jsonrpc\": \"2.0\", a \"method\", and a "
			"number or a string as its \"id\"",
			NULL);
	return serve_call(client, id, method, request);
}

/* Returns the line's length, or -1 at the end. The last line needs no newline. */
static ssize_t read_line(struct client *client)
{
	for (size_t length = 0; length <= DAEMON_MAX_REQUEST; length++) {
		if (length == client->capacity) {
			client->capacity = MAX(2 * length, 4 * KIB);
			client->line = allocated(realloc(client->line, client->capacity));
		}
		int byte = getc_unlocked(client->input);
		if (byte == EOF || byte == '\n') {
			client->line[length] = '\0';
			return byte == EOF && (!length || ferror(client->input)) ? -1
										 : (ssize_t)length;
		}
		client->line[length] = (char)byte;
	}
	refuse(client, NULL, RPC_InvalidRequest, "the request is too long: the limit is 4 MiB",
	       NULL);
	return -1;
}

/* For each user, so that none can shut the others out. */
static int admit(struct client *client, struct error *err)
{
	const struct client *other;
	size_t count = 0;

	hold(&clients_lock);
	LIST_FOREACH (other, &clients, link)
		count += other->peer.uid == client->peer.uid;
	LIST_INSERT_HEAD(&clients, client, link);
	if (count >= MAX_CLIENTS_OF_A_USER)
		return error_set(err, EAGAIN, "user %u has too many connections: the limit is %d",
				 client->peer.uid, MAX_CLIENTS_OF_A_USER);
	return 0;
}

static void client_free(struct client *client)
{
	pthread_mutex_lock(&clients_lock);
	if (client->link.le_prev)
		LIST_REMOVE(client, link);
	pthread_mutex_unlock(&clients_lock);
	__atomic_sub_fetch(&client_count, 1, __ATOMIC_RELAXED);
	(void)fclose(client->input);
	free(client->line);
	free(client);
}

static void *serve(void *argument)
{
	struct client *client = argument;

	for (ssize_t length; (length = read_line(client)) >= 0;)
		if (!serve_line(client, client->line, (size_t)length))
			break;
	owner_close(client->owner);
	client_free(client);
	return NULL;
}

void server_add_client(int socket)
{
	struct error err;
	struct client *client = allocated(calloc(1, sizeof(*client)));
	client->socket = socket;
	client->input = allocated(fdopen(socket, "r"));
	__atomic_add_fetch(&client_count, 1, __ATOMIC_RELAXED);

	/* A client that reads nothing for this long is dropped. */
	struct timeval limit = { .tv_sec = SEND_TIMEOUT_S };
	setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));

	if (peer_identify(&client->peer, socket, &err) < 0 || admit(client, &err) < 0 ||
	    thread_start(serve, client, &err) < 0) {
		refuse(client, NULL, rpc_code(err.code), err.message, NULL);
		client_free(client);
	}
}
