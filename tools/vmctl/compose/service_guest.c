/* Settings of a service's kernel and resolver. The daemon checks their text. */
#include "base/util.h"
#include "service_keys.h"

#define MAX_ITEMS 1024

int read_texts(const struct key *key)
{
	json_t *list = key_list(key), *item;
	size_t i;

	if (json_array_size(list) > MAX_ITEMS)
		return key_fail(key, ": there are over %d", MAX_ITEMS);
	json_array_foreach (list, i, item) {
		if (!key_text(key, item))
			return FAILED;
		add_text(field_of(key->run, key->param, json_array), json_string_value(item));
	}
	return list ? 0 : FAILED;
}

int read_sysctls(const struct key *key)
{
	json_t *pairs = key_pairs(key), *value;
	const char *name;

	json_object_foreach (pairs, name, value)
		json_array_append_new(field_of(key->run, "sysctls", json_array),
				      json_sprintf("%s=%s", name, json_text(pairs, name)));
	return pairs ? 0 : FAILED;
}

int read_ulimits(const struct key *key)
{
	json_t *mapping = key_mapping(key), *value;
	const char *name;

	json_object_foreach (mapping, name, value) {
		const char *both = json_string_value(value);
		const char *soft = both ?: json_text(value, "soft"),
			   *hard = both ?: json_text(value, "hard");
		if (!*soft || !*hard)
			return key_fail(key, ".%s must be a number, or have both `soft` and `hard`",
					name);
		json_array_append_new(field_of(key->run, "ulimits", json_array),
				      json_sprintf("%s=%s:%s", name, soft, hard));
	}
	return mapping ? 0 : FAILED;
}
