#include "sandbox/http/reply.h"

/* They must fit in the client's connection, beside its own. */
#define MAX_HEADERS (24 * KIB)

/* What llhttp's on_headers_complete returns. */
enum {
	HAS_BODY,
	HAS_NO_BODY,
	HAS_UPGRADED
};

static int add_to_headers(llhttp_t *parser, bool is_value, const char *at, size_t size)
{
	struct reply *reply = parser->data;
	if (reply->status) /* A trailer. */
		return 0;
	if (is_value != reply->is_in_value)
		bytes_add(&reply->headers, "", 1);
	reply->is_in_value = is_value;
	bytes_add(&reply->headers, at, size);
	return reply->headers.size > MAX_HEADERS || memchr(at, '\0', size);
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
	return add_to_headers(parser, false, at, size);
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
	return add_to_headers(parser, true, at, size);
}

static int on_headers_complete(llhttp_t *parser)
{
	struct reply *reply = parser->data;
	unsigned status = parser->status_code;

	if (status < 100)
		return -1;
	if (status < 200 && status != HTTP_STATUS_SWITCHING_PROTOCOLS) {
		reply->headers.size = 0;
		reply->is_in_value = false;
		return HAS_NO_BODY;
	}
	reply->status = status;
	reply->size = parser->flags & F_CONTENT_LENGTH ? parser->content_length : UINT64_MAX;
	if (status == HTTP_STATUS_SWITCHING_PROTOCOLS)
		return HAS_UPGRADED;
	if (reply->has_no_body || status == HTTP_STATUS_NO_CONTENT ||
	    status == HTTP_STATUS_NOT_MODIFIED)
		return HAS_NO_BODY;
	return HAS_BODY;
}

static int on_body(llhttp_t *parser, const char *at, size_t size)
{
	bytes_add(&((struct reply *)parser->data)->body, at, size);
	return 0;
}

static int on_message_complete(llhttp_t *parser)
{
	struct reply *reply = parser->data;
	reply->is_complete = reply->status != 0;
	return reply->is_complete ? HPE_PAUSED : HPE_OK;
}

void reply_init(struct reply *reply, bool answers_head)
{
	static const llhttp_settings_t callbacks = {
		.on_header_field = on_name,
		.on_header_value = on_value,
		.on_headers_complete = on_headers_complete,
		.on_body = on_body,
		.on_message_complete = on_message_complete,
	};

	*reply = (struct reply){ .has_no_body = answers_head };
	llhttp_init(&reply->parser, HTTP_RESPONSE, &callbacks);
	reply->parser.data = reply;
}

void reply_free(struct reply *reply)
{
	bytes_free(&reply->headers);
	bytes_free(&reply->body);
}

int reply_feed(struct reply *reply, const char *data, size_t size, struct error *err)
{
	llhttp_errno_t problem =
		size ? llhttp_execute(&reply->parser, data, size) : llhttp_finish(&reply->parser);

	if (reply->status == HTTP_STATUS_SWITCHING_PROTOCOLS && size && problem != HPE_OK) {
		const char *rest = llhttp_get_error_pos(&reply->parser);
		bytes_add(&reply->body, rest, (size_t)(data + size - rest));
	}
	if (reply->is_complete || (size > 0 && problem == HPE_OK))
		return 0;
	if (size == 0)
		return error_set(err, EPROTO, "it closed the connection before it had answered");
	if (reply->headers.size > MAX_HEADERS)
		return error_set(err, EPROTO, "its headers are over the limit of %u KiB",
				 (unsigned)(MAX_HEADERS / KIB));
	return error_set(err, EPROTO, "its answer is not HTTP: %s",
			 llhttp_get_error_reason(&reply->parser) ?: "");
}

static const char *after(const char *text)
{
	return text + strlen(text) + 1;
}

bool reply_next_header(const struct reply *reply, const char **name, const char **value)
{
	const char *start = bytes_text(&reply->headers), *end = start + reply->headers.size;

	*name = *name ? after(*value) : start;
	if (*name >= end || after(*name) > end)
		return false;
	*value = after(*name);
	return true;
}

const char *reply_header(const struct reply *reply, const char *wanted)
{
	for (const char *name = NULL, *value; reply_next_header(reply, &name, &value);)
		if (strcasecmp(name, wanted) == 0)
			return value;
	return NULL;
}
