#include "sandbox/schema.h"

#include "base/units.h"

static void replace(json_t **value, json_t *with)
{
	json_decref(*value);
	*value = with;
}

static const char *type_of(const json_t *value)
{
	static const char *const names[] = {
		[JSON_OBJECT] = "object",   [JSON_ARRAY] = "array", [JSON_STRING] = "string",
		[JSON_INTEGER] = "integer", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
		[JSON_FALSE] = "boolean",   [JSON_NULL] = "null",
	};
	return names[json_typeof(value)];
}

/* `choices` is an array, a single one, or NULL for any. */
static int check_choice(const json_t *choices, const char *text, const char *name,
			struct error *err)
{
	size_t count = json_is_array(choices) ? json_array_size(choices) : choices != NULL;
	char listed[256] = "", *end = listed;

	for (size_t i = 0; i < count; i++) {
		const char *choice = json_string_value(json_array_get(choices, i) ?: choices);
		if (strcmp(choice, text) == 0)
			return 0;
		end = stpcpy(stpcpy(end, i ? " or " : ""), choice);
	}
	return count ? error_set(err, EINVAL, "%s must be %s, not %.100s", name, listed, text) : 0;
}

static int check_range(const json_t *schema, const char *least, const char *most, json_int_t amount,
		       const char *name, const char *unit, struct error *err)
{
	bool is_low = json_object_get(schema, least) && amount < json_count(schema, least);
	if (!is_low && (!json_object_get(schema, most) || amount <= json_count(schema, most)))
		return 0;

	json_int_t bound = json_count(schema, is_low ? least : most);
	const char *side = is_low ? "at least" : "at most";
	if (json_text_is(schema, "format", "size"))
		return error_set(err, EINVAL, "%s must be %s %s", name, side,
				 format_size((uint64_t)bound).text);
	return error_set(err, EINVAL, "%s must %s %s %lld%s, not %lld", name,
			 unit[0] ? "have" : "be", side, bound, unit, amount);
}

/* The short forms that people may write. */
static int expand(const json_t *schema, json_t **value, const char *name, struct error *err)
{
	const char *text = json_string_value(*value);

	if (text && json_text_is(schema, "format", "command"))
		replace(value, json_pack("[ssO]", "/bin/sh", "-c", *value));
	else if (text && json_text_is(schema, "format", "list"))
		replace(value, json_pack("[O]", *value));
	else if (json_is_integer(*value) && json_text_is(schema, "format", "pool"))
		replace(value, json_pack("{sO}", "running", *value));
	else if (text && json_text_is(schema, "format", "size")) {
		uint64_t bytes;
		const char *problem = parse_size(text, &bytes);
		if (problem)
			return error_set(err, EINVAL, "%s: \"%.100s\" %s", name, text, problem);
		replace(value, json_integer((json_int_t)bytes));
	}
	return 0;
}

static int conform_text(const json_t *schema, const json_t *value, const char *name,
			struct error *err)
{
	const char *text = json_string_value(value);

	if (strlen(text) != json_string_length(value))
		return error_set(err, EINVAL, "%s cannot hold a NUL; for bytes, use base64", name);
	if (json_text_is(schema, "format", "name") && !name_is_valid(text))
		return error_set(err, EINVAL,
				 "%s must be 1 to %d letters, digits, _, . and -, starting with a "
				 "letter or a digit",
				 name, NAME_SIZE - 1);
	if (check_choice(json_object_get(schema, "enum"), text, name, err) < 0)
		return error_result(err);
	return check_range(schema, "minLength", "maxLength", (json_int_t)strlen(text), name,
			   " bytes", err);
}

static int conform_array(const json_t *schema, json_t *array, const char *name, struct error *err)
{
	if (check_range(schema, "minItems", "maxItems", (json_int_t)json_array_size(array), name,
			" items", err) < 0)
		return error_result(err);

	for (size_t i = 0; i < json_array_size(array); i++) {
		char inner[256];
		(void)snprintf(inner, sizeof(inner), "%s[%zu]", name, i);
		json_t *item = schema_apply(json_object_get(schema, "items"),
					    json_array_get(array, i), inner, err);
		if (!item)
			return error_result(err);
		json_array_set_new(array, i, item);
	}
	return 0;
}

static int conform_field(const json_t *schema, json_t *object, const char *key, const char *prefix,
			 struct error *err)
{
	char name[256];
	(void)snprintf(name, sizeof(name), "%s%.100s", prefix, key);

	const json_t *inner = json_object_get(json_object_get(schema, "properties"), key)
				      ?: json_object_get(schema, "additionalProperties");
	if (!inner)
		return error_set(err, EINVAL, "unknown field %s", name);
	if (json_text_is(schema, "format", "environment") && (!key[0] || strchr(key, '=')))
		return error_set(err, EINVAL, "%s: a variable needs a name without =", name);
	if (json_is_null(json_object_get(object, key)))
		return json_object_del(object, key);

	json_t *field = schema_apply(inner, json_object_get(object, key), name, err);
	return field ? json_object_set_new(object, key, field) : error_result(err);
}

static int conform_object(const json_t *schema, json_t *object, const char *name, struct error *err)
{
	const json_t *required = json_object_get(schema, "required");
	const char *key;
	json_t *value;
	void *next;

	char prefix[128];
	(void)snprintf(prefix, sizeof(prefix), "%s%s", name ?: "", name ? "." : "");
	if (check_range(schema, "minProperties", "maxProperties",
			(json_int_t)json_object_size(object), name, " fields", err) < 0)
		return error_result(err);
	json_object_foreach_safe (object, next, key, value)
		if (conform_field(schema, object, key, prefix, err) < 0)
			return error_result(err);

	json_object_foreach (json_object_get(schema, "properties"), key, value)
		if (!json_object_get(object, key))
			json_object_set(object, key, json_object_get(value, "default"));
	for (size_t i = 0; (key = json_string_value(json_array_get(required, i))); i++)
		if (!json_object_get(object, key))
			return error_set(err, EINVAL, "the field %s%s is missing", prefix, key);
	return 0;
}

static int conform(const json_t *schema, json_t **value, const char *name, struct error *err)
{
	char subject[300];
	(void)snprintf(subject, sizeof(subject), "the type of %s", name ?: "the body");
	if (check_choice(json_object_get(schema, "type"), type_of(*value), subject, err) < 0)
		return error_result(err);
	if (json_is_string(*value) && conform_text(schema, *value, name, err) < 0)
		return error_result(err);
	if (expand(schema, value, name, err) < 0)
		return error_result(err);

	if (json_is_integer(*value))
		return check_range(schema, "minimum", "maximum", json_integer_value(*value), name,
				   "", err);
	if (json_is_array(*value))
		return conform_array(schema, *value, name, err);
	return json_is_object(*value) ? conform_object(schema, *value, name, err) : 0;
}

json_t *schema_apply(const json_t *schema, json_t *value, const char *name, struct error *err)
{
	auto_json json_t *canonical = json_incref(value);
	return conform(schema, &canonical, name, err) < 0 ? NULL : take_ptr(canonical);
}
