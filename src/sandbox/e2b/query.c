/* A query's parameters, and the pages of a list that they choose. */
#include "sandbox/e2b/parts.h"

#define USUAL_PAGE 100

const char *e2b_query(struct request *request, const char *name)
{
	auto_free char *key = text_format("?%s", name);

	if (!json_object_get(request->params, key)) {
		auto_json json_t *raw = http_query(request, name);
		json_object_set_new(request->params, key,
				    json_printable(json_string_value(raw) ?: ""));
	}
	return json_text(request->params, key);
}

int e2b_reply_page(struct request *request, json_t *list, const char *id_key)
{
	auto_json json_t *all = list;
	size_t limit = strtoul(e2b_query(request, "limit"), NULL, 10) ?: USUAL_PAGE, next = 0;
	const char *token = e2b_query(request, "nextToken"), *colon = strchrnul(token, ':');
	json_t *page = json_array();

	/* The token is a place and an id. If that item has gone, the place counts. */
	while (*colon && next < json_array_size(all) &&
	       !json_text_is(json_array_get(all, next), id_key, colon + 1))
		next++;
	if (next == json_array_size(all))
		next = strtoul(token, NULL, 10);
	while (json_array_size(page) < limit && next < json_array_size(all))
		json_array_append(page, json_array_get(all, next++));
	http_reply(request, 200, page);
	if (next < json_array_size(all)) {
		auto_free char *following =
			text_format("%zu:%s", next, json_text(json_array_get(all, next), id_key));
		http_add_header(request, "X-Next-Token", following);
	}
	return 0;
}
