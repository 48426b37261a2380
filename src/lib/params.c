#include "lib/params.h"

#include <string.h>

#include "base/image_ref.h"
#include "base/mount_mode.h"
#include "base/util.h"
#include "lib/request.h"
#include "lib/store.h"

#define NOT_UTF8 "is not UTF-8, the only text that vmforkd takes: convert it"

#define fail(params, code, ...)                                                                    \
	((params)->failed = true, error_format(&(params)->err, code, __VA_ARGS__))

void params_import_options(struct params *params, void *ours, size_t size, const void *theirs,
			   uint32_t known_flags)
{
	if (options_import(ours, size, theirs, known_flags, &params->err) < 0)
		params->failed = true;
}

/* Takes `value`. Returns it, borrowed, unless memory has run out. */
static json_t *set(struct params *params, const char *key, json_t *value)
{
	if (!params->json)
		params->json = json_object();
	if (json_object_set_new(params->json, key, value) == 0)
		return value;
	fail(params, ENOMEM, "out of memory");
	return NULL;
}

void params_flag(struct params *params, const char *key, bool value)
{
	if (value)
		set(params, key, json_true());
}

void params_number(struct params *params, const char *key, uint64_t value)
{
	if (value > INT64_MAX)
		fail(params, EINVAL, "%s is too large", key);
	else if (value)
		set(params, key, json_integer((json_int_t)value));
}

void params_zero(struct params *params, const char *key)
{
	set(params, key, json_integer(0));
}

void params_text(struct params *params, const char *key, const char *value)
{
	json_t *string = json_string(value);
	if (string)
		set(params, key, string);
	else if (value)
		fail(params, EINVAL, "%s \"%.200s\" " NOT_UTF8, key, value);
}

void params_host_path(struct params *params, const char *key, const char *path)
{
	auto_free char *absolute = NULL;
	if (!path)
		return;
	/* An unset shell variable must not come to mean the working directory. */
	if (!*path)
		fail(params, EINVAL, "%s is empty: give a path", key);
	else if (path_make_absolute(path, &absolute, &params->err) < 0)
		params->failed = true;
	else
		params_text(params, key, absolute);
}

void params_image(struct params *params, const char *key, const char *reference)
{
	struct image_ref ref;
	if (!reference || !image_ref_path(reference))
		params_text(params, key, reference);
	else if (image_ref_parse(&ref, reference, true, &params->err) < 0)
		params->failed = true;
	else
		params_text(params, key, ref.name);
}

/* What follows an "=" may be a secret, and is not quoted. */
static void refuse_item(struct params *params, const char *key, size_t index, const char *item)
{
	fail(params, EINVAL, "item %zu of %s (%.*s) " NOT_UTF8, index + 1, key,
	     (int)MIN(strcspn(item, "="), 200), item);
}

void params_list(struct params *params, const char *key, const char *const *items)
{
	json_t *list = items && *items ? set(params, key, json_array()) : NULL;
	for (size_t i = 0; list && items[i] && !params->failed; i++)
		if (json_array_append_new(list, json_string(items[i])) < 0)
			refuse_item(params, key, i, items[i]);
}

void params_list_or_empty(struct params *params, const char *key, const char *const *items)
{
	if (items && !*items)
		set(params, key, json_array());
	params_list(params, key, items);
}

void params_map(struct params *params, const char *key, const char *const *items)
{
	json_t *map = items && *items ? set(params, key, json_object()) : NULL;
	for (size_t i = 0; map && items[i] && !params->failed; i++) {
		size_t length = strcspn(items[i], "=");
		const char *value = items[i][length] ? items[i] + length + 1 : "";
		if (json_object_setn_new(map, items[i], length, json_string(value)) < 0)
			refuse_item(params, key, i, items[i]);
	}
}

static void describe_copy(struct params *copy, char *text)
{
	char *colon = NULL;
	for (char *at = text; (at = strstr(at, ":/")); at++)
		colon = at;
	if (!colon) {
		fail(copy, EINVAL, "cannot copy \"%.200s\": write HOST:GUEST, with GUEST from /",
		     text);
		return;
	}
	*colon = '\0';
	params_host_path(copy, "host", text);
	params_text(copy, "guest", colon + 1);
}

static void describe_disk(struct params *disk, char *text)
{
	char *mode = strrchr(text, ':');
	bool read_only = mode && strcmp(mode, ":ro") == 0;
	if (read_only || (mode && strcmp(mode, ":rw") == 0))
		*mode = '\0';
	params_host_path(disk, "path", text);
	params_flag(disk, "read_only", read_only);
}

static void describe_volume(struct params *mount, char *text)
{
	char *modes = text, *first = strsep(&modes, ":"), *second = strsep(&modes, ":");
	bool is_anonymous = !second || (second[0] != '/' && first[0] == '/' && !modes);
	bool is_bind = !is_anonymous && (first[0] == '.' || strchr(first, '/')), is_block = false;
	const char *path = is_anonymous ? first : second;

	if (path[0] != '/' || !first[0] || (modes && strchr(modes, ':'))) {
		fail(mount, EINVAL,
		     "cannot mount \"%.200s\": write HOST:GUEST[:ro] or NAME:GUEST, with GUEST "
		     "from /",
		     first);
		return;
	}
	params_text(mount, "type", is_anonymous ? "image" : is_bind ? "bind" : "volume");
	params_text(mount, "path", path);
	if (is_bind)
		params_host_path(mount, "source", first);
	else if (!is_anonymous)
		params_text(mount, "source", first);

	modes = is_anonymous ? second : modes;
	for (const char *mode; (mode = strsep(&modes, ","));)
		if (strcmp(mode, "ro") == 0)
			params_flag(mount, "read_only", true);
		else if (strcmp(mode, "O") == 0 && is_bind)
			params_flag(mount, "overlay", true);
		else if (strcmp(mode, "nocopy") == 0)
			params_flag(mount, "no_copy", true);
		else if (strcmp(mode, "block") == 0 && !is_bind)
			is_block = true;
		else if (!mount_mode_has_no_effect(mode))
			fail(mount, EINVAL,
			     "%.200s: \"%.100s\" is not rw, ro, a folder's O, or a volume's nocopy "
			     "or block",
			     path, mode);
	params_flag(mount, "shared", !is_anonymous && !is_bind && !is_block);
}

static void describe_tmpfs(struct params *mount, char *text)
{
	params_text(mount, "type", "tmpfs");
	params_text(mount, "path", strsep(&text, ":"));
	params_text(mount, "options", text);
}

static void add_objects(struct params *params, const char *key, const char *const *items,
			void (*describe)(struct params *object, char *text))
{
	json_t *list = items && *items ? json_object_get(params->json, key)
						 ?: set(params, key, json_array())
				       : NULL;
	for (size_t i = 0; list && items[i] && !params->failed; i++) {
		struct params object = { 0 };
		auto_free char *text = strdup(items[i]);
		if (text)
			describe(&object, text);
		if (json_array_append_new(list, object.json) < 0)
			fail(params, ENOMEM, "out of memory");
		if (object.failed)
			fail(params, object.err.code, "%s", object.err.message);
	}
}

void params_copies(struct params *params, const char *key, const char *const *items)
{
	add_objects(params, key, items, describe_copy);
}

void params_disks(struct params *params, const char *key, const char *const *items)
{
	add_objects(params, key, items, describe_disk);
}

void params_mounts(struct params *params, const char *const *volumes, const char *const *tmpfs)
{
	add_objects(params, "mounts", volumes, describe_volume);
	add_objects(params, "mounts", tmpfs, describe_tmpfs);
}

/* The keeper's connection stays open between calls, and so gives the same token each time. */
void params_owner(struct params *params, struct vmfork_store *store)
{
	struct vmfork_open_options options = { sizeof(options),
					       store->may_start ? VMFORK_OPEN_START_DAEMON : 0,
					       store->dir, store->timeout_ms };
	struct vmfork_result *result = NULL;
	struct vmfork_error *error = NULL;

	int status = store->keeper ? 0 : vmfork_open(&options, &store->keeper, &error);
	if (status == 0)
		status = vmfork_call(store->keeper, "owner", NULL, &result, &error);
	if (status == 0)
		params_text(params, "owner", vmfork_result_string(result, "owner") ?: "");
	else
		fail(params, -status, "%s", vmfork_error_message(error));
	vmfork_result_free(result);
	vmfork_error_free(error);
}

int params_call(struct params *params, struct vmfork_store *store, const char *method,
		struct vmfork_result **result, struct vmfork_error **error)
{
	auto_json json_t *json = take_ptr(params->json);
	if (params->failed)
		return error_export(&params->err, error);
	return request_call(store, method, json, result, error);
}

int params_begin(struct params *params, struct vmfork_store *store, const char *method,
		 struct vmfork_request **request, struct vmfork_error **error)
{
	auto_json json_t *json = take_ptr(params->json);
	if (params->failed)
		return error_export(&params->err, error);
	return request_begin(store, method, json, request, error);
}
