#include "merge.h"

#include "base/util.h"
#include "yaml_file.h"

static bool is_command(const char *key)
{
	return !strcmp(key, "command") || !strcmp(key, "entrypoint") || !strcmp(key, "test");
}

void merge(json_t *under, json_t *over)
{
	const char *key;
	json_t *value;
	size_t i;

	json_array_foreach (json_object_get(over, YAML_REPLACED_KEYS), i, value)
		json_object_del(under, json_string_value(value));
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

void merge_finish(json_t *model)
{
	const char *key;
	json_t *value;
	size_t i;

	json_object_del(model, YAML_REPLACED_KEYS);
	json_object_foreach (model, key, value)
		merge_finish(value);
	json_array_foreach (model, i, value)
		merge_finish(value);
}
