#include "respell.h"

#include "base/image_ref.h"
#include "base/util.h"
#include "output.h"
#include "path.h"
#include "yaml_file.h"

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

/* {NAME: ADDRESS, NAME: [ADDRESS...]} becomes ["NAME=ADDRESS"...]. */
static void hosts_to_list(json_t *service)
{
	json_t *mapping = json_object_get(service, "extra_hosts"), *value;
	auto_json json_t *list = allocated(json_array());
	const char *name;

	json_object_foreach (mapping, name, value)
		for (size_t i = 0;
		     strcmp(name, YAML_REPLACED_KEYS) && i < MAX(json_array_size(value), 1); i++)
			json_array_append_new(
				list,
				json_sprintf("%s=%s", name,
					     json_string_value(json_array_get(value, i) ?: value)
						     ?: ""));
	if (json_is_object(mapping))
		json_object_set(service, "extra_hosts", list);
}

static void text_to_list(json_t *parent, const char *key)
{
	json_t *value = json_object_get(parent, key);
	if (json_is_string(value))
		json_object_set_new(parent, key, allocated(json_pack("[O]", value)));
}

static void text_to_mapping(json_t *parent, const char *key, const char *field)
{
	json_t *value = json_object_get(parent, key);
	if (json_is_string(value))
		json_object_set_new(parent, key, allocated(json_pack("{sO}", field, value)));
}

static void items_to_mappings(json_t *list, const char *field)
{
	json_t *item;
	size_t i;
	json_array_foreach (list, i, item)
		if (json_is_string(item))
			json_array_set_new(list, i, allocated(json_pack("{sO}", field, item)));
}

/* The first `skip` bytes of the field are no part of the path. */
static void resolve(json_t *object, const char *field, size_t skip, const char *directory)
{
	const char *text = json_text(object, field);
	if (!*text)
		return;
	auto_free char *path = path_resolve(directory, text + skip);
	json_object_set_new(object, field, json_sprintf("%.*s%s", (int)skip, text, path));
}

/* "modes" is no key of Compose's: it has what follows the second colon. */
static json_t *long_volume(const char *written)
{
	auto_free char *text = allocated(strdup(written));
	char *modes = text;
	const char *source = strsep(&modes, ":"), *target = strsep(&modes, ":");
	bool is_anonymous = !target || (source[0] == '/' && target[0] != '/' && !modes);

	if (is_anonymous)
		return json_pack("{ss ss ss*}", "type", "volume", "target", source, "modes",
				 target);
	return json_pack("{ss ss ss ss*}", "type",
			 *source && strchr("./~", *source) ? "bind" : "volume", "source", source,
			 "target", target, "modes", modes);
}

static void respell_volumes(json_t *volumes, const char *directory)
{
	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const char *text = json_string_value(json_array_get(volumes, i));
		if (text)
			json_array_set_new(volumes, i, allocated(long_volume(text)));
		if (!strcmp(json_text(json_array_get(volumes, i), "type"), "bind"))
			resolve(json_array_get(volumes, i), "source", 0, directory);
	}
}

static void respell_service(json_t *service, const char *directory)
{
	static const char *const lists[] = { "env_file", "dns", "dns_search", "tmpfs" };
	static const char *const mappings[] = { "environment", "labels", "depends_on", "networks",
						"sysctls" };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		text_to_list(service, lists[i]);
	for (size_t i = 0; i < ARRAY_SIZE(mappings); i++)
		list_to_mapping(service, mappings[i]);
	text_to_mapping(service, "build", "context");
	text_to_mapping(service, "extends", "service");
	list_to_mapping(json_object_get(service, "build"), "args");
	hosts_to_list(service);
	items_to_mappings(json_object_get(service, "env_file"), "path");
	items_to_mappings(json_object_get(service, "secrets"), "source");
	items_to_mappings(json_object_get(service, "configs"), "source");
	respell_volumes(json_object_get(service, "volumes"), directory);

	json_t *build = json_object_get(service, "build"), *file;
	const char *image = json_text(service, "image");
	size_t i;
	if (!strstr(json_text(build, "context"), "://"))
		resolve(build, "context", 0, directory);
	if (image_ref_path(image))
		resolve(service, "image", (size_t)(image_ref_path(image) - image), directory);
	json_array_foreach (json_object_get(service, "env_file"), i, file)
		resolve(file, "path", 0, directory);
}

void respell_document(json_t *document, const char *directory)
{
	json_t *includes = json_object_get(document, "include"), *value;
	const char *name;
	size_t i;

	json_object_foreach (json_object_get(document, "services"), name, value)
		respell_service(value, directory);
	json_object_foreach (json_object_get(document, "secrets"), name, value)
		resolve(value, "file", 0, directory);
	json_object_foreach (json_object_get(document, "configs"), name, value)
		resolve(value, "file", 0, directory);
	json_object_foreach (json_object_get(document, "volumes"), name, value)
		if (strstr(json_text(json_object_get(value, "driver_opts"), "o"), "bind"))
			resolve(json_object_get(value, "driver_opts"), "device", 0, directory);
	items_to_mappings(includes, "path");
	json_array_foreach (includes, i, value) {
		text_to_list(value, "path");
		text_to_list(value, "env_file");
	}
}
