/* What every kind of route does with a request. */
#include "base/io.h"
#include "sandbox/http/server.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MAX_SPOOLED GIB

json_t *http_match(const char *pattern, const char *target)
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

int http_parse_body(struct request *request, struct error *err)
{
	const char *text = bytes_text(&request->content);
	size_t skipped = starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
	size_t size = request->content.size - skipped;
	size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
	json_error_t problem = { 0 };

	bool is_blank = strspn(text + skipped, " \t\r\n") == size;
	request->body =
		is_blank ? json_object() : json_loadb(text + skipped, size, flags, &problem);
	bytes_free(&request->content);
	if (!request->body)
		return error_set(err, EINVAL, "the body is not valid JSON: line %d: %s",
				 problem.line, problem.text);
	if (!json_is_object(request->body))
		return error_set(err, EINVAL, "the type of the body must be object");
	return 0;
}

int http_spool(struct request *request, const char *data, size_t size, struct error *err)
{
	request->max_body = MIN(request->max_body, MAX_SPOOLED);
	if (request->spool < 0 && (request->spool = state_spool(err)) < 0)
		return error_result(err);
	return write_full(request->spool, data, size) < 0 ? error_errno(err, "keeping the body")
							  : 0;
}

int http_admit(struct request *request, const char *token, const char *name, struct error *err)
{
	struct tenant tenant;

	if (!tenants_find(token, name, &tenant))
		return token ? error_set(err, EKEYREJECTED, "the service knows no such token")
			     : error_set(err, EACCES, "the sandbox's owner no longer has a token");
	if (quota_take(&tenant, QUOTA_REQUESTS, 1, err) < 0)
		return error_result(err);
	request->tenant = tenant;
	return 0;
}
