/* Routes for a sandbox's directories: their entries, and whole trees. */
#include <sys/stat.h>

#include "sandbox/model/trees.h"
#include "sandbox/routes/routes.h"

static json_t *describe(const struct helper *helper)
{
	const char *path = helper_text(helper, "path"), *slash = strrchr(path, '/');
	mode_t mode = (mode_t)helper_number(helper, "mode");
	const char *type = S_ISREG(mode)   ? "file"
			   : S_ISDIR(mode) ? "directory"
			   : S_ISLNK(mode) ? "link"
					   : "other";

	return json_pack(
		"{so so ss sI si so so so so?}", "name", json_printable(slash ? slash + 1 : path),
		"path", json_printable(path), "type", type, "size", helper_number(helper, "size"),
		"mode", (int)(mode & ALLPERMS), "owner",
		json_printable(helper_text(helper, "owner")), "group",
		json_printable(helper_text(helper, "group")), "modified",
		json_date(MIN(MAX(helper_number(helper, "mtime_ms"), 0), LAST_DATE_MS)), "link",
		S_ISLNK(mode) ? json_printable(helper_text(helper, "link")) : NULL);
}

char *routes_path(const struct request *request, const char *name)
{
	return path_resolve(request->lease->profile.workdir, json_text(request->params, name));
}

struct helper_call routes_file_call(const struct request *request, const char *verb)
{
	auto_free char *path = routes_path(request, "path");
	return (struct helper_call){ request->lease->id, json_text_or_null(request->params, "user"),
				     verb, verb ? json_pack("{ss}", "path", path) : NULL };
}

static int reply_entry(struct request *request, struct helper_call call, struct error *err)
{
	json_t *entry = helper_ask_one(call, describe, err);
	return entry ? http_reply(request, 200, entry) : error_result(err);
}

int route_stat_file(struct request *request, struct error *err)
{
	return reply_entry(request, routes_file_call(request, "stat"), err);
}

int route_move_file(struct request *request, struct error *err)
{
	struct helper_call call = routes_file_call(request, "move");
	auto_free char *to = routes_path(request, "to");

	json_object_set_new(call.fields, "to", json_string(to));
	return reply_entry(request, call, err);
}

int route_remove_file(struct request *request, struct error *err)
{
	return helper_do(routes_file_call(request, "remove"), err)
		       ?: http_reply(request, 204, NULL);
}

int route_list_files(struct request *request, struct error *err)
{
	const char *depth = json_text_or_null(request->params, "depth") ?: "1";
	if (!depth[0] || depth[strspn(depth, "0123456789")])
		return error_set(err, EINVAL, "depth must be a number, not %.20s", depth);

	struct helper_call call = routes_file_call(request, "list");
	json_object_set_new(call.fields, "depth", json_string(depth));
	json_t *entries = helper_ask(call, describe, err);
	return entries ? http_reply(request, 200, json_pack("{so}", "entries", entries))
		       : error_result(err);
}

static ssize_t give_tree(struct request *request, const void **data, struct error *err)
{
	return tree_next_piece(request->context, data, err);
}

int route_read_tree(struct request *request, struct error *err)
{
	auto_free char *path = routes_path(request, "path");

	request->context = tree_pack(routes_file_call(request, NULL), path, request->socket, err);
	if (!request->context)
		return error_result(err);
	request->drop = tree_drop;
	return http_reply_stream(request, 200, "application/x-tar", HTTP_ANY_SIZE, give_tree);
}

int take_write_tree(struct request *request, const char *data, size_t size, struct error *err)
{
	return http_spool(request, data, size, err);
}

int route_write_tree(struct request *request, struct error *err)
{
	auto_free char *path = routes_path(request, "path");

	return http_spool(request, "", 0, err) ?: tree_unpack(routes_file_call(request, NULL), path, request->spool, err)
		       ?: http_reply(request, 204, NULL);
}
