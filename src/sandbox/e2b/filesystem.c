/* The service filesystem.Filesystem. */
#include <ctype.h>
#include <sys/stat.h>

#include "sandbox/e2b/parts.h"

#define WATCHER_PREFIX "watch-"
/* After the prefix, for a watcher whose events have entries. */
#define WITH_ENTRIES "entries-"

/* Without a workdir, paths start at the user's home. */
char *e2b_path(const struct lease *lease, const char *path)
{
	const char *workdir = lease->profile.workdir;

	if (path[0] == '/' || (path[0] == '~' && (!path[1] || path[1] == '/')))
		return text_format("%s", path);
	return workdir && workdir[0] ? path_resolve(workdir, path)
				     : text_format("~%s%s", path[0] ? "/" : "", path);
}

struct helper_call e2b_call(const struct request *request, const char *verb, const char *path)
{
	auto_free char *whole = path ? e2b_path(request->lease, path) : NULL;
	return (struct helper_call){ request->lease->id, json_text_or_null(request->params, "user"),
				     verb, json_pack("{ss*}", "path", whole) };
}

json_t *e2b_metadata(const struct helper *helper)
{
	json_t *metadata = NULL;

	for (const char *pair = NULL; (pair = frame_next(&helper->frame, "meta", pair));) {
		size_t length = strcspn(pair, "=");
		metadata = metadata ?: json_object();
		json_object_setn_new(metadata, pair, length,
				     json_printable(pair + length + !!pair[length]));
	}
	return metadata;
}

static json_t *describe_permissions(mode_t mode)
{
	char text[] = "-rwxrwxrwx";

	text[0] = (char)(S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'L' : '-');
	for (size_t i = 1; text[i]; i++)
		text[i] = (char)(mode & (01000 >> i) ? text[i] : '-');
	return json_string(text);
}

/* A symbolic link has the type and the mode of what it leads to. */
static json_t *describe(const struct helper *helper)
{
	const char *path = helper_text(helper, "path"), *slash = strrchr(path, '/');
	mode_t own = (mode_t)helper_number(helper, "mode");
	mode_t mode = (mode_t)helper_number(helper, "target_mode") ?: own;
	const char *target =
		frame_next(&helper->frame, "target", NULL) ?: helper_text(helper, "link");
	const char *type = S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
			   : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
					   : "FILE_TYPE_FILE";

	return json_pack("{so ss so so si so so so so so* so*}", "name",
			 json_printable(slash ? slash + 1 : path), "type", type, "path",
			 json_printable(path), "size",
			 json_sprintf("%lld", helper_number(helper, "size")), "mode",
			 (int)(mode & ACCESSPERMS), "permissions", describe_permissions(own),
			 "owner", json_printable(helper_text(helper, "owner")), "group",
			 json_printable(helper_text(helper, "group")), "modifiedTime",
			 json_date(MIN(MAX(helper_number(helper, "mtime_ms"), 0), LAST_DATE_MS)),
			 "symlinkTarget", S_ISLNK(own) ? json_printable(target) : NULL, "metadata",
			 e2b_metadata(helper));
}

static struct helper_call call_about_path(const struct request *request, const char *verb)
{
	return e2b_call(request, verb, json_text(request->body, "path"));
}

static int reply_with(struct request *request, const char *key, json_t *value, struct error *err)
{
	return value ? http_reply(request, 200, json_pack("{so}", key, value)) : error_result(err);
}

int e2b_stat(struct request *request, struct error *err)
{
	return reply_with(request, "entry",
			  helper_ask_one(call_about_path(request, "stat"), describe, err), err);
}

int e2b_make_dir(struct request *request, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	auto_frame struct frame fields = { 0 };
	auto_free char *path = e2b_path(request->lease, json_text(request->body, "path"));

	frame_add(&fields, "path", "%s", path);
	frame_add(&fields, "kind", "directory");
	frame_add(&fields, "new", "1");
	if (helper_open(&helper, e2b_call(request, "put", NULL), err) < 0 ||
	    helper_send_entry(&helper, &fields, err) < 0 ||
	    helper_expect(&helper, HELPER_ENTRY, err) < 0)
		return error_result(err);
	return reply_with(request, "entry", describe(&helper), err);
}

int e2b_move(struct request *request, struct error *err)
{
	struct helper_call call = e2b_call(request, "move", json_text(request->body, "source"));
	auto_free char *to = e2b_path(request->lease, json_text(request->body, "destination"));

	json_object_set_new(call.fields, "to", json_string(to));
	return reply_with(request, "entry", helper_ask_one(call, describe, err), err);
}

int e2b_list_dir(struct request *request, struct error *err)
{
	struct helper_call call = call_about_path(request, "list");

	json_object_set_new(call.fields, "depth",
			    json_integer(MAX(json_count(request->body, "depth"), 1)));
	return reply_with(request, "entries", helper_ask(call, describe, err), err);
}

int e2b_remove(struct request *request, struct error *err)
{
	if (!json_text(request->body, "path")[0])
		return error_set(err, EINVAL, "a path is needed");
	return helper_do(call_about_path(request, "remove"), err)
		       ?: http_reply(request, 200, json_object());
}

/* Watches. */

static json_t *describe_event(const struct helper *helper)
{
	char type[32];

	(void)snprintf(type, sizeof(type), "EVENT_TYPE_%s", helper_text(helper, "event"));
	for (char *letter = type; *letter; letter++)
		*letter = (char)toupper((unsigned char)*letter);
	return json_pack("{so so}", "name", json_printable(helper_text(helper, "name")), "type",
			 json_printable(type));
}

static json_t *describe_with_entry(const struct helper *helper)
{
	json_t *event = describe_event(helper);

	if (helper_text(helper, "path")[0])
		json_object_set_new(event, "entry", describe(helper));
	return event;
}

static json_t *describe_frame(const struct request *request, const struct helper *helper,
			      bool *is_last)
{
	describe_fn *tell =
		json_flag(request->body, "includeEntry") ? describe_with_entry : describe_event;

	*is_last = false;
	return helper->frame.type == HELPER_EVENT ? json_pack("{so}", "filesystem", tell(helper))
						  : json_pack("{s{}}", "start");
}

static int start_watch(struct helper *helper, const struct request *request, const char *session,
		       struct error *err)
{
	struct helper_call call = call_about_path(request, "watch");

	json_object_set_new(call.fields, "recursive",
			    json_boolean(json_flag(request->body, "recursive")));
	call.more = json_pack("{ss*}", "session", session);
	return helper_open(helper, call, err) ?: helper_expect(helper, HELPER_READY, err);
}

int e2b_watch_dir(struct request *request, struct error *err)
{
	return start_watch(rpc_helper(request), request, NULL, err)
		       ?: rpc_reply_stream(request, describe_frame, "{\"keepalive\": {}}");
}

/* A watcher is a session, and so the agent keeps its events between calls. */
int e2b_create_watcher(struct request *request, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	char digits[13];

	random_hex(digits, sizeof(digits));
	auto_free char *name =
		text_format(WATCHER_PREFIX "%s%s",
			    json_flag(request->body, "includeEntry") ? WITH_ENTRIES : "", digits);
	if (start_watch(&helper, request, name, err) < 0) {
		helper_finish(&helper, &(struct error){ 0 });
		return error_result(err);
	}
	return reply_with(request, "watcherId", json_string(name), err);
}

static int attach(struct helper *helper, const struct request *request, struct error *err)
{
	const char *name = json_text(request->body, "watcherId");
	int result = -ENOEXEC;

	if (starts_with(name, WATCHER_PREFIX) && name_is_valid(name))
		result = channel_open(
			&helper->channel,
			&(struct call){ "vm.attach", json_pack("{ss ss}", "vm", request->lease->id,
							       "session", name) },
			err);
	return result == -ENOEXEC ? error_set(err, ENOENT, "no such watcher: %.100s", name)
				  : result;
}

int e2b_get_watcher_events(struct request *request, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	bool has_entries = strstr(json_text(request->body, "watcherId"), WITH_ENTRIES);

	if (attach(&helper, request, err) < 0)
		return error_result(err);
	if (helper.channel.is_truncated) {
		helper_finish(&helper, err);
		return error_set(err, EBUSY,
				 "the watcher has lost events, and has ended: ask more often");
	}
	bytes_add(&helper.channel.input, "?", 1);
	helper.channel.after_input = INPUT_DETACHES;
	return reply_with(
		request, "events",
		helper_gather(&helper, has_entries ? describe_with_entry : describe_event, err),
		err);
}

int e2b_remove_watcher(struct request *request, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	return attach(&helper, request, err) ?: helper_finish(&helper, err) ?: http_reply(request, 200, json_object());
}
