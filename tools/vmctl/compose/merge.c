#include "merge.h"

#include "base/util.h"
#include "output.h"

/* ["K=V", "K"] becomes {K: V, K: null}. */
static void list_to_mapping(json_t *parent, const char *key)
{
	const json_t *list = json_object_get(parent, key);
	auto_json json_t *mapping = allocated(json_object());

	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *item = json_string_value(json_array_get(list, i));
		if (!item)
			return;
		size_t length = strcspn(item, "=");
		json_object_setn_new(mapping, item, length,
				     item[length] ? json_string(item + length + 1) : json_null());
	}
	if (json_is_array(list))
		json_object_set(parent, key, mapping);
}

static void respell(json_t *service)
{
	json_t *build = json_object_get(service, "build"),
	       *files = json_object_get(service, "env_file");
	if (json_is_string(build))
		json_object_set_new(service, "build",
				    allocated(json_pack("{sO}", "context", build)));
	if (json_is_string(files))
		json_object_set_new(service, "env_file", allocated(json_pack("[O]", files)));

	list_to_mapping(json_object_get(service, "build"), "args");
	list_to_mapping(service, "environment");
	list_to_mapping(service, "labels");
	list_to_mapping(service, "depends_on");
	list_to_mapping(service, "networks");
}

static bool is_command(const char *key)
{
	return !strcmp(key, "command") || !strcmp(key, "entrypoint") || !strcmp(key, "test");
}

static void merge(json_t *under, json_t *over)
{
	const char *key;
	json_t *value;

	json_object_foreach (over, key, value) {
		json_t *old = json_object_get(under, key);
		if (json_is_object(old) && (json_is_object(value) || json_is_null(value)))
			merge(old, value);
		else if (json_is_array(old) && !is_command(key) &&
			 (json_is_array(value) || json_is_null(value)))
			json_array_extend(old, value);
		else
			json_object_set(under, key, value);
	}
}

void merge_document(json_t *model, json_t *document)
{
	const char *name;
	json_t *service;

	json_object_foreach (json_object_get(document, "services"), name, service)
		respell(service);
	merge(model, document);
}
