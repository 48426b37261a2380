#include "lib/request.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"
#include "lib/result.h"
#include "lib/store.h"
#include "wire/daemon_protocol.h"

#define MAX_REPLY (256 * MIB)
#define FIRST_REPLY_BUFFER (4 * KIB)

struct manner {
	uint64_t timeout_ms;
	bool may_start;
	bool is_alone; /* A blocking call with nothing else in flight, which needs no epoll. */
};

struct vmfork_request {
	struct vmfork_store *store; /* NULL once the request is done. */
	LIST_ENTRY(vmfork_request) link;
	int connection;
	struct manner manner;
	uint64_t deadline;

	char *line;
	size_t line_size, sent;
	bool resent;
	char *reply;
	size_t reply_capacity, received;
	int passed_fd;

	/* The outcome: a result, or else an error. */
	struct vmfork_result *result;
	struct error err;
	int exit_status;
};

static int check_owner(const struct vmfork_store *store, struct error *err)
{
	if (store->owner != getpid())
		return error_set(err, ECHILD, "the store was opened before fork(2): open it again");
	return 0;
}

static int watch(struct vmfork_request *request, int operation, struct error *err)
{
	struct epoll_event event = {
		.events = request->sent < request->line_size ? EPOLLOUT : EPOLLIN,
		.data.ptr = request,
	};
	if (!request->manner.is_alone &&
	    epoll_ctl(request->store->epoll, operation, request->connection, &event) < 0)
		return error_errno(err, "watching the connection to vmforkd");
	return 0;
}

static void finish(struct vmfork_request *request, bool connection_is_reusable)
{
	struct vmfork_store *store = take_ptr(request->store);
	LIST_REMOVE(request, link);

	/* A child of fork(2) shares the epoll instance, and must leave its parent's watch alone. */
	if (!request->manner.is_alone && store->owner == getpid())
		epoll_ctl(store->epoll, EPOLL_CTL_DEL, request->connection, NULL);
	if (connection_is_reusable && store->idle_connection < 0)
		store->idle_connection = take_fd(&request->connection);
	close_fd(&request->connection);
}

void vmfork_request_cancel(struct vmfork_request *request)
{
	if (!request->store)
		return;
	error_format(&request->err, ECANCELED, "the call was given up before vmforkd answered");
	finish(request, false);
}

static int connection_lost(const struct vmfork_request *request, struct error *err)
{
	return error_set(err, ECONNRESET, "vmforkd went away before it answered: see %s/%s",
			 request->store->dir, DAEMON_LOG);
}

/* A daemon that turns a connection away says why first. */
static bool has_parting_words(const struct vmfork_request *request)
{
	char byte;
	return recv(request->connection, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static int send_some(struct vmfork_request *request, struct error *err)
{
	ssize_t sent = send(request->connection, request->line + request->sent,
			    request->line_size - request->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent >= 0)
		request->sent += (size_t)sent;
	else if ((errno == EPIPE || errno == ECONNRESET) && has_parting_words(request))
		request->sent = request->line_size;
	else if (errno == EPIPE || errno == ECONNRESET)
		return connection_lost(request, err);
	else if (errno != EAGAIN)
		return error_errno(err, "sending to vmforkd");
	return 0;
}

static int grow_reply(struct vmfork_request *request, struct error *err)
{
	size_t capacity = MAX(2 * request->reply_capacity, FIRST_REPLY_BUFFER);
	if (capacity > MAX_REPLY)
		return error_set(err, EPROTO, "vmforkd's answer is over the limit of %u MiB",
				 (unsigned)(MAX_REPLY / MIB));
	char *grown = realloc(request->reply, capacity);
	if (!grown)
		return error_set(err, ENOMEM, "out of memory");
	request->reply = grown;
	request->reply_capacity = capacity;
	return 0;
}

/*
 * A reset, unlike an end of file, means that the request was never read whole, as does a failure to
 * send it: it waited at the socket of a daemon that was going. So it is safe to send to the next.
 */
static int resend(struct vmfork_request *request, struct error *err)
{
	if (request->resent || request->received > 0)
		return connection_lost(request, err);
	request->resent = true;
	request->sent = 0;

	epoll_ctl(request->store->epoll, EPOLL_CTL_DEL, request->connection, NULL);
	close_fd(&request->connection);
	request->connection = store_connect(request->store, request->manner.may_start, err);
	return request->connection < 0 ? error_result(err) : watch(request, EPOLL_CTL_ADD, err);
}

/* Finishes the request if that completes its reply. */
static int receive_some(struct vmfork_request *request, struct error *err)
{
	if (request->received == request->reply_capacity && grow_reply(request, err) < 0)
		return error_result(err);

	char *fresh = request->reply + request->received;
	size_t fd_count = request->passed_fd < 0;
	ssize_t size = recv_with_fds(request->connection, fresh,
				     request->reply_capacity - request->received,
				     &request->passed_fd, &fd_count);
	if (size < 0 && errno == ECONNRESET)
		return resend(request, err);
	if (size == 0)
		return connection_lost(request, err);
	if (size < 0)
		return errno == EAGAIN ? 0 : error_errno(err, "receiving from vmforkd");
	request->received += (size_t)size;

	const char *end = memchr(fresh, '\n', (size_t)size);
	if (!end)
		return 0;
	size_t length = (size_t)(end - request->reply);
	int status = result_parse(request->reply, length, take_fd(&request->passed_fd),
				  &request->result, &request->exit_status, err);
	finish(request, status != -EPROTO && length + 1 == request->received);
	return 0;
}

static int advance(struct vmfork_request *request, struct error *err)
{
	if (request->sent == request->line_size)
		return receive_some(request, err);
	if (send_some(request, err) < 0)
		return err->code == ECONNRESET ? resend(request, err) : error_result(err);
	return watch(request, EPOLL_CTL_MOD, err);
}

static void expire(struct vmfork_store *store)
{
	uint64_t now = now_ns();
	struct vmfork_request *next;
	for (struct vmfork_request *request = LIST_FIRST(&store->requests); request;
	     request = next) {
		next = LIST_NEXT(request, link);
		if (request->deadline > now)
			continue;
		error_format(&request->err, ETIMEDOUT,
			     "vmforkd did not answer in time; the call may still take effect");
		finish(request, false);
	}
}

int vmfork_step(struct vmfork_store *store, struct vmfork_error **error)
{
	struct error err;
	if (check_owner(store, &err) < 0)
		return error_export(&err, error);

	struct epoll_event events[64];
	int count = TEMP_FAILURE_RETRY(epoll_wait(store->epoll, events, ARRAY_SIZE(events), 0));
	if (count < 0) {
		error_format_errno(&err, "polling the connections to vmforkd");
		return error_export(&err, error);
	}
	for (int i = 0; i < count; i++) {
		struct vmfork_request *request = events[i].data.ptr;
		if (advance(request, &request->err) < 0)
			finish(request, false);
	}
	expire(store);
	return 0;
}

uint64_t request_first_deadline(const struct vmfork_store *store)
{
	uint64_t deadline = VMFORK_NO_DEADLINE;
	const struct vmfork_request *request;
	LIST_FOREACH (request, &store->requests, link)
		deadline = MIN(deadline, request->deadline);
	return deadline;
}

int request_await_step(struct vmfork_store *store, uint64_t deadline, struct vmfork_error **error)
{
	struct error err;
	if (check_owner(store, &err) < 0)
		return error_export(&err, error);
	if (wait_for(store->epoll, POLLIN, MIN(deadline, request_first_deadline(store))) < 0 &&
	    errno != ETIMEDOUT) {
		error_format_errno(&err, "waiting for vmforkd");
		return error_export(&err, error);
	}
	return vmfork_step(store, error);
}

static int encode(struct vmfork_request *request, const char *method, json_t *params,
		  struct error *err)
{
	json_t *cancel = request->store->cancel_on_hangup ? json_true() : NULL;
	auto_json json_t *message =
		json_pack("{ss si ss sO* sO*}", "jsonrpc", "2.0", "id", 1, "method", method,
			  "params", params, "cancel_on_hangup", cancel);
	if (!message)
		return error_set(err, EINVAL, "the method's name is missing or not UTF-8");
	request->line = json_dumps(message, JSON_COMPACT);
	if (!request->line)
		return error_set(err, ENOMEM, "out of memory");

	request->line_size = strlen(request->line) + 1;
	request->line[request->line_size - 1] = '\n';
	if (request->line_size > DAEMON_MAX_REQUEST)
		return error_set(err, EINVAL, "the request for %s is over the limit of %u MiB",
				 method, DAEMON_MAX_REQUEST >> 20);
	return 0;
}

static int begin_sending(struct vmfork_request *request, struct error *err)
{
	/* If the daemon has gone since the last call, this fails before a byte is delivered. */
	request->connection = take_fd(&request->store->idle_connection);
	if (request->connection >= 0 && send_some(request, err) == 0)
		return 0;

	close_fd(&request->connection);
	request->connection = store_connect(request->store, request->manner.may_start, err);
	if (request->connection < 0)
		return error_result(err);

	/* advance() meets a reset again, and resends. */
	int result = send_some(request, err);
	return result == -ECONNRESET ? 0 : result;
}

static uint64_t deadline_after(uint64_t timeout_ms)
{
	uint64_t now = now_ns();
	if (timeout_ms == 0 || timeout_ms > (VMFORK_NO_DEADLINE - now) / NS_PER_MS)
		return VMFORK_NO_DEADLINE;
	return now + timeout_ms * NS_PER_MS;
}

static int start(struct vmfork_store *store, const char *method, json_t *params,
		 struct manner manner, struct vmfork_request **started, struct error *err)
{
	if (check_owner(store, err) < 0)
		return error_result(err);

	struct vmfork_request *request = calloc(1, sizeof(*request));
	if (!request)
		return error_set(err, ENOMEM, "out of memory");
	request->store = store;
	request->connection = request->passed_fd = -1;
	request->exit_status = OWN_FAILURE_STATUS;
	request->manner = manner;
	request->deadline =
		deadline_after(manner.timeout_ms ? manner.timeout_ms : store->timeout_ms);
	LIST_INSERT_HEAD(&store->requests, request, link);

	if (encode(request, method, params, err) < 0 || begin_sending(request, err) < 0 ||
	    watch(request, EPOLL_CTL_ADD, err) < 0) {
		vmfork_request_free(request);
		return error_result(err);
	}
	*started = request;
	return 0;
}

static int parse_params(const char *text, json_t **params, struct error *err)
{
	if (!text)
		return 0;
	json_error_t problem;
	*params = json_loads(text, JSON_DECODE_ANY, &problem);
	if (!*params)
		return error_set(err, EINVAL, "the parameters are not JSON: %s", problem.text);
	if (!json_is_object(*params))
		return error_set(err, EINVAL, "the parameters are not a JSON object");
	return 0;
}

int vmfork_request_start(struct vmfork_store *store, const char *method, const char *params,
			 const struct vmfork_request_options *options,
			 struct vmfork_request **request, struct vmfork_error **error)
{
	struct error err;
	struct vmfork_request_options ours;
	auto_json json_t *parsed = NULL;
	if (options_import(&ours, sizeof(ours), options, 0, &err) < 0 ||
	    parse_params(params, &parsed, &err) < 0 ||
	    start(store, method, parsed, (struct manner){ ours.timeout_ms, store->may_start },
		  request, &err) < 0)
		return error_export(&err, error);
	return 0;
}

int request_begin(struct vmfork_store *store, const char *method, json_t *params,
		  struct vmfork_request **request, struct vmfork_error **error)
{
	struct error err;
	struct manner manner = { .may_start = store->may_start };
	return start(store, method, params, manner, request, &err) < 0 ? error_export(&err, error)
								       : 0;
}

int request_begin_in_background(struct vmfork_store *store, const char *method, json_t *params,
				struct vmfork_request **request, struct vmfork_error **error)
{
	struct error err;
	struct manner manner = { .timeout_ms = UINT64_MAX };
	return start(store, method, params, manner, request, &err) < 0 ? error_export(&err, error)
								       : 0;
}

bool vmfork_request_done(const struct vmfork_request *request)
{
	return !request->store;
}

int vmfork_request_wait(struct vmfork_request *request, struct vmfork_result **result,
			struct vmfork_error **error)
{
	while (request->store) {
		int status = request_await_step(request->store, NO_DEADLINE, error);
		if (status < 0)
			return status;
	}

	if (!request->result) {
		error_store(&request->err, request->exit_status, error);
		return error_result(&request->err);
	}
	if (result) {
		*result = take_ptr(request->result);
		error_format(&request->err, EALREADY, "the request's result was taken before");
	}
	return 0;
}

void vmfork_request_free(struct vmfork_request *request)
{
	if (!request)
		return;
	if (request->store)
		finish(request, false);
	vmfork_result_free(request->result);
	close_fd(&request->passed_fd);
	free(request->reply);
	free(request->line);
	free(request);
}

static void finish_alone(struct vmfork_request *request)
{
	for (struct vmfork_store *store; (store = request->store);) {
		short events = request->sent < request->line_size ? POLLOUT : POLLIN;
		if (wait_for(request->connection, events, request->deadline) < 0)
			expire(store);
		else if (advance(request, &request->err) < 0)
			finish(request, false);
	}
}

int request_call(struct vmfork_store *store, const char *method, json_t *params,
		 struct vmfork_result **result, struct vmfork_error **error)
{
	struct error err;
	struct vmfork_request *request;
	struct manner manner = { .may_start = store->may_start,
				 .is_alone = LIST_EMPTY(&store->requests) };
	if (start(store, method, params, manner, &request, &err) < 0)
		return error_export(&err, error);
	if (manner.is_alone)
		finish_alone(request);
	int status = vmfork_request_wait(request, result, error);
	vmfork_request_free(request);
	return status;
}

int vmfork_call(struct vmfork_store *store, const char *method, const char *params,
		struct vmfork_result **result, struct vmfork_error **error)
{
	struct error err;
	auto_json json_t *parsed = NULL;
	if (parse_params(params, &parsed, &err) < 0)
		return error_export(&err, error);
	return request_call(store, method, parsed, result, error);
}
