/*
 * Passes a request to a port of a guest's loopback, over a connection of its own. The guest's reply
 * is parsed and framed anew, so that it cannot answer a request that was not its own.
 */
#include <poll.h>
#include <sys/socket.h>

#include "sandbox/http/reply.h"
#include "sandbox/http/server.h"
#include "sandbox/util/channel.h"

struct proxy {
	uint16_t port;
	size_t prefix;
	struct channel channel;
	struct reply reply;
	char complaint[256]; /* Of the guest's end of the connection. */
};

static void proxy_drop(void *context)
{
	auto_free struct proxy *proxy = context;
	channel_close(&proxy->channel);
	reply_free(&proxy->reply);
}

static bool is_listed(const char *list, const char *name)
{
	for (size_t length; *(list += strspn(list, ", \t")); list += length) {
		length = strcspn(list, ", \t");
		if (length == strlen(name) && strncasecmp(list, name, length) == 0)
			return true;
	}
	return false;
}

/* RFC 9110, section 7.6.1, and those that frame a message. */
static bool is_for_one_hop(const char *name, const char *connection)
{
	return is_listed(connection ?: "", name) ||
	       is_listed("Connection, Keep-Alive, Proxy-Connection, Proxy-Authorization, TE, "
			 "Trailer, Transfer-Encoding, Upgrade, Content-Length, Expect",
			 name);
}

/* A client that sends its token everywhere must not give it to a guest. */
static bool is_our_token(const char *name, const char *value)
{
	const char *token = value + strcspn(value, " ");
	if (strcasecmp(name, "E2B-Traffic-Access-Token") == 0)
		return true;
	if (strcasecmp(name, "X-API-Key") == 0)
		token = value;
	return is_listed("Authorization, X-API-Key", name) &&
	       tenants_find(token + strspn(token, " "), NULL, &(struct tenant){ 0 });
}

static bool wants_upgrade(const struct request *request)
{
	return http_header(request, "Upgrade") &&
	       is_listed(http_header(request, "Connection") ?: "", "Upgrade");
}

static void write_request(struct request *request, struct proxy *proxy)
{
	struct bytes *out = &proxy->channel.input;
	size_t prefix = proxy->prefix;
	auto_json json_t *headers = http_headers(request);

	bytes_format(out, "%s %s HTTP/1.1\r\n", request->method, request->target + prefix);
	for (size_t i = 0; i < json_array_size(headers); i++) {
		const char *name, *value;
		json_unpack(json_array_get(headers, i), "[ss]", &name, &value);
		if (!is_for_one_hop(name, http_header(request, "Connection")) &&
		    !is_our_token(name, value) && strcasecmp(name, "X-Forwarded-Prefix") != 0)
			bytes_format(out, "%s: %s\r\n", name, value);
	}
	if (!http_header(request, "Host"))
		bytes_format(out, "Host: localhost:%u\r\n", proxy->port);
	if (prefix)
		bytes_format(out, "X-Forwarded-Prefix: %.*s\r\n", (int)prefix, request->target);
	if (request->content.size > 0 || http_header(request, "Content-Length") ||
	    http_header(request, "Transfer-Encoding"))
		bytes_format(out, "Content-Length: %zu\r\n", request->content.size);
	if (wants_upgrade(request))
		bytes_format(out, "Upgrade: %s\r\n", http_header(request, "Upgrade"));
	bytes_format(out, "Connection: %s\r\n\r\n", wants_upgrade(request) ? "Upgrade" : "close");

	bytes_add(out, bytes_text(&request->content), request->content.size);
	bytes_free(&request->content);
}

/* Returns the size of what the guest's server sent next: 0 once it has closed. */
static ssize_t receive(struct proxy *proxy, const void **data, struct error *err)
{
	size_t size;
	int event;

	while ((event = channel_next(&proxy->channel, data, &size, err)) == VMFORK_STREAM_STDERR)
		(void)snprintf(proxy->complaint, sizeof(proxy->complaint), "%.*s",
			       (int)size - (((const char *)*data)[size - 1] == '\n'),
			       (const char *)*data);
	if (event == -ETIME)
		return error_set(err, EKEYEXPIRED, "the preview has expired: ask for another");
	return event == VMFORK_STREAM_STDOUT ? (ssize_t)size : MIN(event, 0);
}

static int advance(struct proxy *proxy, struct error *err)
{
	const void *data = "";
	ssize_t size = receive(proxy, &data, err);
	if (size == 0 && proxy->complaint[0])
		return error_set(err, ENOTCONN, "%s", proxy->complaint);
	if (size < 0)
		return (int)size;
	if (reply_feed(&proxy->reply, data, (size_t)size, err) < 0)
		return error_wrap(err, "port %u of the sandbox", proxy->port);
	return 0;
}

static ssize_t give_body(struct request *request, const void **data, struct error *err)
{
	struct proxy *proxy = request->context;
	struct bytes *body = &proxy->reply.body;

	while (body->size == 0 && !proxy->reply.is_complete)
		if (advance(proxy, err) < 0)
			return error_result(err);
	ssize_t size = (ssize_t)body->size;
	*data = body->data;
	body->size = 0;
	return size;
}

static bool send_all(int socket, const char *data, size_t size)
{
	for (ssize_t sent; size > 0; data += MAX(sent, 0), size -= (size_t)MAX(sent, 0)) {
		sent = send(socket, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (sent < 0 && (errno != EAGAIN ||
				 wait_for(socket, POLLOUT,
					  now_ns() + settings.client_timeout_ms * NS_PER_MS) < 0))
			return false;
	}
	return true;
}

static void tunnel(struct request *request, int socket, const char *early, size_t early_size)
{
	struct proxy *proxy = request->context;
	const void *data = proxy->reply.body.data;
	ssize_t size = (ssize_t)proxy->reply.body.size;
	struct error ignored;

	proxy->channel.client = socket;
	proxy->channel.client_feeds = true;
	if (early_size > 0)
		bytes_add(&proxy->channel.input, early, early_size);
	while (send_all(socket, data, (size_t)size) && (size = receive(proxy, &data, &ignored)) > 0)
		continue;
}

/*
 * Below a prefix, previews share an origin: a redirect stays within its own, a service worker may
 * not reach beyond it, and other sites are not told its token.
 */
static void pass_headers(struct request *request, const struct proxy *proxy)
{
	const struct reply *reply = &proxy->reply;
	int prefix = (int)proxy->prefix;
	const char *connection = reply_header(reply, "Connection"), *value;

	for (const char *name = NULL; reply_next_header(reply, &name, &value);) {
		auto_bytes struct bytes moved = { 0 };
		if (!strcasecmp(name, "Location") && value[0] == '/' && value[1] != '/' &&
		    strncmp(value, request->target, (size_t)prefix) != 0)
			bytes_format(&moved, "%.*s%s", prefix, request->target, value);
		if (!is_for_one_hop(name, connection) &&
		    (!prefix || strcasecmp(name, "Service-Worker-Allowed") != 0))
			http_add_header(request, name, moved.data ?: value);
	}
	if (!reply_header(reply, "Referrer-Policy"))
		http_add_header(request, "Referrer-Policy", "same-origin");
}

/* Without its final slash, a page's relative links would lead out of the preview. */
static int redirect_to_root(struct request *request, size_t prefix)
{
	auto_free char *location =
		text_format("%.*s/%s", (int)prefix, request->target, request->target + prefix);
	http_reply(request, 308, NULL);
	http_add_header(request, "Location", location);
	return 0;
}

/* Sends the channel's input, and waits for the head of the answer. */
static int ask(const struct request *request, struct proxy *proxy, struct error *err)
{
	json_t *params = json_pack("{ss si}", "vm", request->lease->id, "port", proxy->port);
	if (channel_open(&proxy->channel, &(struct call){ "vm.connect", params }, err) < 0)
		return error_result(err);
	while (!proxy->reply.status)
		if (advance(proxy, err) < 0)
			return error_result(err);
	return 0;
}

static int run(struct request *request, struct error *err)
{
	struct proxy *proxy = request->context;
	struct reply *reply = &proxy->reply;
	if (proxy->prefix && request->target[proxy->prefix] != '/')
		return redirect_to_root(request, proxy->prefix);

	write_request(request, proxy);
	if (ask(request, proxy, err) < 0)
		return error_result(err);
	if (reply->status != 101) {
		http_reply_stream(request, reply->status, NULL, reply->size, give_body);
	} else if (wants_upgrade(request) && reply_header(reply, "Upgrade")) {
		http_reply_upgrade(request, tunnel);
		http_add_header(request, "Upgrade", reply_header(reply, "Upgrade"));
	} else {
		return error_set(err, EPROTO, "the sandbox switched protocols unasked");
	}
	pass_headers(request, proxy);
	return 0;
}

void proxy_route(struct request *request, uint16_t port, size_t prefix, uint64_t deadline)
{
	struct proxy *proxy = allocated(malloc(sizeof(*proxy)));
	*proxy = (struct proxy){ port, prefix, NEW_CHANNEL };
	proxy->channel.client = request->socket;
	proxy->channel.deadline = deadline;
	reply_init(&proxy->reply, strcmp(request->method, "HEAD") == 0);

	request->run = run;
	request->context = proxy;
	request->drop = proxy_drop;
}

/* The reply has the service's origin, so a guest must not make it a page. */
int proxy_pass(struct request *request, uint16_t port, const char *message, struct error *err)
{
	if (request->context)
		proxy_drop(request->context);
	proxy_route(request, port, 0, NO_DEADLINE);

	struct proxy *proxy = request->context;
	bytes_add(&proxy->channel.input, message, strlen(message));
	if (ask(request, proxy, err) < 0)
		return error_result(err);
	unsigned status = proxy->reply.status;
	if (status != 200 && status != 400 && status != 404)
		return error_set(err, EPROTO, "port %u of the sandbox answered %u", port, status);
	bool has_lines = strstr(reply_header(&proxy->reply, "Content-Type") ?: "", "ndjson");
	return http_reply_stream(request, status,
				 has_lines ? "application/x-ndjson" : "application/json",
				 HTTP_ANY_SIZE, give_body);
}
