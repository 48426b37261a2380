/* The control plane's routes for templates that exist, and for snapshots, which are templates too.
 */
#include <microhttpd.h>

#include "sandbox/e2b/parts.h"
#include "sandbox/model/publish.h"

/* Our names have no colon. */
#define TAG_MARK "--"

int e2b_template_name(char name[static NAME_SIZE], const char *given, const char *tag,
		      struct error *err)
{
	int length = (int)strcspn(given, ":");
	tag = tag ?: given[length] ? given + length + 1 : "default";
	bool is_plain = strcmp(tag, "default") == 0;

	if (snprintf(name, NAME_SIZE, "%.*s%s%s", length, given, is_plain ? "" : TAG_MARK,
		     is_plain ? "" : tag) >= NAME_SIZE ||
	    !tag[0] || !name_is_valid(name))
		return error_set(
			err, EINVAL,
			"\"%.100s\" and its tag must be at most 61 letters, digits and _.-", given);
	return 0;
}

static int name_in_path(const struct request *request, char name[static NAME_SIZE],
			struct error *err)
{
	auto_free char *given = text_format("%s", json_text(request->params, "name"));

	MHD_http_unescape(given);
	if (e2b_template_name(name, given, NULL, err) < 0)
		return error_set(err, ENOENT, "no such template");
	return 0;
}

static json_t *describe_snapshot(const struct template *snapshot)
{
	return json_pack("{ss s[s]}", "snapshotID", snapshot->name, "names", snapshot->name);
}

int e2b_snapshot(struct request *request, struct error *err)
{
	const char *given = json_text_or_null(request->body, "name");
	char name[NAME_SIZE];

	if (json_is_false(json_object_get(request->body, "memory")))
		return error_set(err, EINVAL, "vmfork does not support a snapshot without memory");
	if ((given && e2b_template_name(name, given, NULL, err) < 0) ||
	    leases_end_pause(&request->lease, err) < 0)
		return error_result(err);
	auto_record struct template *made =
		publish_sandbox(&(struct publish_options){ &request->tenant, given ? name : NULL },
				request->lease, err);
	return made ? http_reply(request, 201, describe_snapshot(made)) : error_result(err);
}

int e2b_list_snapshots(struct request *request, struct error *err)
{
	auto_records struct template **all = templates_of(request->tenant.name);
	const char *sandbox = e2b_query(request, "sandboxID"), *given = e2b_query(request, "name");
	char name[NAME_SIZE];
	bool is_valid = !given[0] || e2b_template_name(name, given, NULL, err) == 0;
	json_t *list = json_array();

	for (struct template **each = all; is_valid && *each; each++)
		if ((*each)->sandbox && (!sandbox[0] || strcmp(sandbox, (*each)->sandbox) == 0) &&
		    (!given[0] || strcmp(name, (*each)->name) == 0))
			json_array_insert_new(list, 0, describe_snapshot(*each));
	return e2b_reply_page(request, list, "snapshotID");
}

int e2b_delete_template(struct request *request, struct error *err)
{
	char name[NAME_SIZE];
	return name_in_path(request, name, err) ?: templates_remove(request->tenant.name, name, err) ?: http_reply(request, 204, NULL);
}

int e2b_find_alias(struct request *request, struct error *err)
{
	char name[NAME_SIZE];
	auto_record struct template *found =
		name_in_path(request, name, err) < 0
			? NULL
			: templates_find(request->tenant.name, name, err);
	return found ? http_reply(request, 200,
				  json_pack("{ss sb}", "templateID", found->name, "public", false))
		     : error_result(err);
}

int e2b_add_tag(const struct tenant *tenant, const char *target, const char *tag, struct error *err)
{
	char old[NAME_SIZE], name[NAME_SIZE];
	const char *colon = strchr(tag, ':');

	if (e2b_template_name(old, target, NULL, err) < 0 ||
	    e2b_template_name(name, colon ? tag : target, colon ? NULL : tag, err) < 0)
		return error_result(err);
	auto_record struct template *named =
		publish_again(&(struct publish_options){ tenant, name }, old, err);
	return named ? 0 : error_result(err);
}

int e2b_assign_tags(struct request *request, struct error *err)
{
	const char *target = json_text(request->body, "target");
	json_t *tags = json_object_get(request->body, "tags");
	char name[NAME_SIZE];
	auto_record struct template *found =
		e2b_template_name(name, target, NULL, err) < 0
			? NULL
			: templates_find(request->tenant.name, name, err);

	for (size_t i = 0; found && i < json_array_size(tags); i++)
		if (e2b_add_tag(&request->tenant, target, json_text_at(tags, i), err) < 0)
			return error_result(err);
	return found ? http_reply(request, 201,
				  json_pack("{ss sO?}", "buildID", found->id, "tags", tags))
		     : error_result(err);
}

int e2b_remove_tags(struct request *request, struct error *err)
{
	const json_t *tags = json_object_get(request->body, "tags");
	char name[NAME_SIZE];

	for (size_t i = 0; i < json_array_size(tags); i++)
		if (e2b_template_name(name, json_text(request->body, "name"), json_text_at(tags, i),
				      err) < 0 ||
		    templates_remove(request->tenant.name, name, err) < 0)
			return error_result(err);
	return http_reply(request, 204, NULL);
}

int e2b_list_tags(struct request *request, struct error *err)
{
	char name[NAME_SIZE];
	if (name_in_path(request, name, err) < 0)
		return error_result(err);

	auto_records struct template **all = templates_of(request->tenant.name);
	auto_free char *prefix = text_format("%s" TAG_MARK, name);
	json_t *list = json_array();
	for (struct template **each = all; *each; each++) {
		bool is_plain = strcmp((*each)->name, name) == 0;
		if (is_plain || starts_with((*each)->name, prefix))
			json_array_append_new(
				list,
				json_pack("{ss ss so}", "tag",
					  is_plain ? "default" : (*each)->name + strlen(prefix),
					  "buildID", (*each)->id, "createdAt",
					  json_date((*each)->created_ms)));
	}
	return http_reply(request, 200, list);
}
