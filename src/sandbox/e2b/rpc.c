/* The Connect protocol (connectrpc.com/docs/protocol), with the JSON codec and no compression. */
#include <arpa/inet.h>

#include "sandbox/e2b/parts.h"

#define STREAM_TYPE "application/connect+json"
#define HEAD_SIZE 5
#define END_OF_STREAM 2
#define KEEPALIVE_NS (30 * NS_PER_S)

struct stream {
	struct helper helper;
	rpc_message_fn *message;
	const char *keepalive;
	uint64_t deadline;
	struct bytes out;
	size_t given; /* Of `out`. */
	bool has_ended;
};

static void stream_drop(void *context)
{
	auto_free struct stream *stream = context;
	helper_close(&stream->helper);
	bytes_free(&stream->out);
}

struct helper *rpc_helper(struct request *request)
{
	if (request->drop)
		request->drop(request->context);

	struct stream *stream = request->context = allocated(malloc(sizeof(*stream)));
	*stream = (struct stream){ NEW_HELPER };
	stream->helper.channel.client = request->socket;
	request->drop = stream_drop;
	return &stream->helper;
}

/* Takes the reference. */
static void add_message(struct stream *stream, uint8_t flags, json_t *message)
{
	auto_json json_t *owned = message;
	auto_free char *text = allocated(json_dumps(owned, JSON_COMPACT));

	bytes_add(&stream->out, &flags, 1);
	bytes_add(&stream->out, &(uint32_t){ htonl((uint32_t)strlen(text)) }, sizeof(uint32_t));
	bytes_add(&stream->out, text, strlen(text));
	stream->has_ended = flags & END_OF_STREAM;
}

static json_t *describe_error(unsigned status, const struct error *err)
{
	static const struct {
		unsigned status;
		const char *code;
	} codes[] = {
		{ 400, "invalid_argument" },	{ 401, "unauthenticated" },
		{ 403, "permission_denied" },	{ 404, "not_found" },
		{ 409, "failed_precondition" }, { 413, "resource_exhausted" },
		{ 422, "invalid_argument" },	{ 429, "resource_exhausted" },
		{ 502, "unavailable" },		{ 503, "unavailable" },
		{ 504, "deadline_exceeded" },	{ 507, "resource_exhausted" },
	};
	const char *code = "internal";

	for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
		code = codes[i].status == status ? codes[i].code : code;
	return json_pack("{ss so}", "code", err->code == EEXIST ? "already_exists" : code,
			 "message", json_printable(err->message));
}

static void end_with_error(struct stream *stream, unsigned status, const struct error *err)
{
	add_message(stream, END_OF_STREAM, json_pack("{so}", "error", describe_error(status, err)));
}

static void add_frame(const struct request *request, struct stream *stream)
{
	bool is_last = false;

	add_message(stream, 0, stream->message(request, &stream->helper, &is_last));
	if (is_last)
		add_message(stream, END_OF_STREAM, json_object());
}

/* The SDKs take a stream that breaks off for a sandbox that may have gone, and look. */
static ssize_t give_messages(struct request *request, const void **data, struct error *err)
{
	struct stream *stream = request->context;

	stream->out.size -= stream->given;
	while (stream->out.size == 0 && !stream->has_ended) {
		stream->helper.channel.deadline = MIN(now_ns() + KEEPALIVE_NS, stream->deadline);
		int type = helper_next(&stream->helper, err);
		bool has_broken = type == -EHOSTDOWN || type == -EPIPE || type == 0;
		if (has_broken && leases_have(request->lease->id))
			return -EPIPE;
		if (has_broken)
			end_with_error(stream, 502,
				       &(struct error){ EHOSTDOWN,
							"the sandbox was killed or reached "
							"its end of life" });
		else if (now_ns() >= stream->deadline)
			end_with_error(stream, 504, &(struct error){ ETIME, "its timeout is up" });
		else if (type == -ETIME)
			add_message(stream, 0, json_loads(stream->keepalive, 0, NULL));
		else if (type < 0)
			end_with_error(stream, 500, err);
		else
			add_frame(request, stream);
	}
	*data = stream->out.data;
	stream->given = stream->out.size;
	return (ssize_t)stream->given;
}

static int reply(struct request *request)
{
	return http_reply_stream(request, 200, STREAM_TYPE, HTTP_ANY_SIZE, give_messages);
}

json_int_t rpc_timeout_ms(const struct request *request)
{
	json_int_t ms = strtoll(http_header(request, "Connect-Timeout-Ms") ?: "", NULL, 10);
	return MIN(MAX(ms, 0), UINT32_MAX);
}

int rpc_reply_stream(struct request *request, rpc_message_fn *message, const char *keepalive)
{
	struct stream *stream = request->context;
	uint64_t timeout_ms = (uint64_t)rpc_timeout_ms(request);

	stream->message = message;
	stream->keepalive = keepalive;
	stream->deadline = timeout_ms ? request->began + timeout_ms * NS_PER_MS : NO_DEADLINE;
	add_frame(request, stream);
	return reply(request);
}

int rpc_reply_once(struct request *request, json_t *message)
{
	rpc_helper(request);
	add_message(request->context, 0, message);
	add_message(request->context, END_OF_STREAM, json_object());
	return reply(request);
}

int rpc_refuse(struct request *request, unsigned status, const struct error *err)
{
	if (!starts_with(http_header(request, "Content-Type") ?: "", "application/connect"))
		return http_reply(request, status, describe_error(status, err));
	rpc_helper(request);
	end_with_error(request->context, status, err);
	return reply(request);
}

/* Returns the message's size. */
static ssize_t read_head(const struct bytes *content, size_t offset, struct error *err)
{
	uint32_t size = 0;

	if (content->size - offset >= HEAD_SIZE)
		memcpy(&size, content->data + offset + 1, sizeof(size));
	if (content->size - offset < HEAD_SIZE + (size_t)ntohl(size) || content->data[offset])
		return error_set(err, EINVAL,
				 "the body is not " STREAM_TYPE " without compression");
	return ntohl(size);
}

int rpc_open_envelope(struct request *request, struct error *err)
{
	struct bytes *content = &request->content;
	ssize_t size = read_head(content, 0, err);
	if (size < 0)
		return (int)size;

	content->size = (size_t)size;
	memmove(content->data, content->data + HEAD_SIZE, content->size);
	content->data[size] = '\0';
	return 0;
}

json_t *rpc_next_message(const struct bytes *content, size_t *offset, struct error *err)
{
	ssize_t size = read_head(content, *offset, err);
	if (size < 0)
		return NULL;

	*offset += HEAD_SIZE + (size_t)size;
	return json_loadb(content->data + *offset - size, (size_t)size, 0, NULL)
		       ?: error_null(err, EINVAL, "a message is not JSON");
}
