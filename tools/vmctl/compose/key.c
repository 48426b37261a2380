#include "key.h"

#include "base/util.h"

const char *key_text(const struct key *key, const json_t *value)
{
	if (!json_is_string(value))
		report("%s: there is %s where text belongs%s", key->where,
		       json_is_object(value)  ? "a mapping"
		       : json_is_array(value) ? "a list"
					      : "nothing",
		       json_is_object(value) ? "; quote text that has \": \" in it" : "");
	return json_string_value(value);
}

json_t *key_list(const struct key *key)
{
	if (json_is_array(key->value))
		return key->value;
	report("%s must be a list, with \"- \" before each item", key->where);
	return NULL;
}

int key_each(const struct key *key, int (*read)(const struct key *key, json_t *item))
{
	json_t *list = key_list(key), *item;
	size_t i;
	json_array_foreach (list, i, item)
		if (read(key, item) < 0)
			return FAILED;
	return list ? 0 : FAILED;
}

json_t *key_mapping(const struct key *key)
{
	if (json_is_object(key->value))
		return key->value;
	report("%s must be a mapping, of lines like \"KEY: VALUE\"", key->where);
	return NULL;
}

json_t *key_pairs(const struct key *key)
{
	const char *name;
	json_t *value;
	size_t i;
	json_array_foreach (key->value, i, value)
		if (!key_text(key, value))
			return NULL;
	json_object_foreach (key->value, name, value) {
		if (!*name || strchr(name, '=')) {
			report("%s: a name is empty, or has an \"=\" in it", key->where);
			return NULL;
		}
		if (!json_is_null(value) && !key_text(key, value))
			return NULL;
	}
	return key_mapping(key);
}

int key_boolean(const struct key *key, const json_t *value)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on" };
	const char *text = key_text(key, value);
	for (size_t i = 0; text && i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(text, words[i]))
			return (int)(i % 2);
	return text ? key_fail(key, ": \"%s\" is neither true nor false", text) : FAILED;
}

int key_flag(const struct key *key, const json_t *mapping, const char *field, bool fallback)
{
	const json_t *value = json_object_get(mapping, field);
	return value && !json_is_null(value) ? key_boolean(key, value) : fallback;
}

int key_check_fields(const struct key *key, json_t *mapping, const char *const *known)
{
	const char *field;
	const json_t *value;
	json_object_foreach (mapping, field, value) {
		const char *const *name = known;
		while (*name && strcmp(*name, field))
			name++;
		if (!*name && !starts_with(field, "x-"))
			warn_unsupported("%s.%s", key->where, field);
		if (*name && !json_is_null(value) && !key_text(key, value))
			return FAILED;
	}
	return 0;
}

json_t *field_of(json_t *object, const char *field, json_t *(*make)(void))
{
	if (!json_object_get(object, field))
		json_object_set_new(object, field, allocated(make()));
	return json_object_get(object, field);
}

void add_text(json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!strcmp(json_string_value(json_array_get(list, i)), text))
			return;
	json_array_append_new(list, json_string(text));
}

int key_mode(const struct key *key, const char *text)
{
	char *end;
	const char *digits = starts_with(text, "0o") ? text + 2 : text;
	unsigned long mode = strtoul(digits, &end, strpbrk(digits, "89") ? 10 : 8);
	if (*end || end == digits || mode > 07777)
		return key_fail(key, ": \"%s\" is not a mode, such as 0440", text);
	return (int)mode;
}
