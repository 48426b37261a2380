#include "service/schema.h"

#include "base/name.h"
#include "base/units.h"

/* Where a value is in the request. It is spelled out only for a message. */
struct place {
	const char *noun;
	const struct place *outer; /* NULL for the request itself. */
	const char *key;	   /* NULL in an array. */
	size_t index;
};

struct place_text {
	char text[256];
};

/* As in files[2].path. */
static struct place_text spell(const struct place *place)
{
	struct place_text name =
		place->outer->outer ? spell(place->outer) : (struct place_text){ "" };
	size_t used = strlen(name.text), room = sizeof(name.text) - used;
	if (place->key)
		(void)snprintf(name.text + used, room, "%s%.100s", used ? "." : "", place->key);
	else
		(void)snprintf(name.text + used, room, "[%zu]", place->index);
	return name;
}

#define refuse(place, err, format, ...)                                                            \
	error_set(err, EINVAL, format, spell(place).text, ##__VA_ARGS__)

static const char *const type_names[] = {
	[JSON_OBJECT] = "object",   [JSON_ARRAY] = "array", [JSON_STRING] = "string",
	[JSON_INTEGER] = "integer", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
	[JSON_FALSE] = "boolean",   [JSON_NULL] = "null",
};

int format_name(json_t **value, struct error *err)
{
	if (name_is_valid(json_string_value(*value)))
		return 0;
	auto_free char *quoted = json_dumps(*value, JSON_ENCODE_ANY);
	return error_set(err, EINVAL,
			 "%.100s is not a valid name: use 1 to %d letters, digits, _, . and -, "
			 "starting with a letter or a digit",
			 quoted ?: "that", NAME_SIZE - 1);
}

static int check_text(const struct schema *schema, const json_t *value, const struct place *place,
		      struct error *err)
{
	const char *text = json_string_value(value);
	if (strlen(text) != json_string_length(value))
		return refuse(place, err, "%s cannot hold a NUL; for bytes, use base64");
	if (!schema->choices)
		return 0;
	for (const char *const *choice = schema->choices; *choice; choice++)
		if (strcmp(*choice, text) == 0)
			return 0;
	return refuse(place, err, "%s must be %s, not %.100s", schema->choices_text, text);
}

static int check_bounds(const struct schema *schema, const json_t *value, const struct place *place,
			struct error *err)
{
	/* Each of these is 0 for a value of another type. */
	size_t length =
		json_string_length(value) + json_array_size(value) + json_object_size(value);
	json_int_t amount = json_integer_value(value) + (json_int_t)length;
	if (amount >= schema->min && amount <= schema->max)
		return 0;

	const char *side = amount < schema->min ? "at least" : "at most";
	json_int_t bound = amount < schema->min ? schema->min : schema->max;
	if (schema->is_size)
		return refuse(place, err, "%s must be %s %s", side,
			      format_size((uint64_t)bound).text);
	if (json_is_integer(value))
		return refuse(place, err, "%s must be %s %lld, not %lld", side, bound, amount);
	if (length == 0)
		return refuse(place, err, "%s must not be empty");
	return refuse(place, err, "%s is too %s: it must have %s %lld %s, not %zu",
		      amount < schema->min ? "short" : "long", side, bound,
		      json_is_string(value) ? "bytes" : "items", length);
}

static int check_object(const struct schema *schema, json_t *object, const struct place *place,
			struct error *err);

/* The caller owns the reference in *value, which a format may replace. */
static int check_value(const struct schema *schema, json_t **value, const struct place *place,
		       struct error *err)
{
	const char *type = type_names[json_typeof(*value)];
	if (!strstr(schema->types, type))
		return refuse(place, err, "the type of %s must be %s, not %s", schema->types, type);
	if (json_is_string(*value) && check_text(schema, *value, place, err) < 0)
		return error_result(err);
	if (schema->format && schema->format(value, err) < 0)
		return error_wrap(err, "%s", spell(place).text);
	if (check_bounds(schema, *value, place, err) < 0)
		return error_result(err);

	for (size_t i = 0; i < json_array_size(*value); i++) {
		auto_json json_t *item = json_incref(json_array_get(*value, i));
		struct place inner = { place->noun, place, .index = i };
		if (check_value(schema->items, &item, &inner, err) < 0)
			return error_result(err);
		if (item != json_array_get(*value, i))
			json_array_set(*value, i, item);
	}
	return json_is_object(*value) ? check_object(schema, *value, place, err) : 0;
}

static const struct schema *schema_of_key(const struct schema *schema, const char *key)
{
	for (const struct field *field = schema->fields; field && field->name; field++)
		if (strcmp(field->name, key) == 0)
			return &field->schema;
	return schema->items;
}

static int check_object(const struct schema *schema, json_t *object, const struct place *place,
			struct error *err)
{
	struct place inner = { place->noun, place };
	json_t *given;
	void *next;

	json_object_foreach_safe (object, next, inner.key, given) {
		const struct schema *wanted = schema_of_key(schema, inner.key);
		auto_json json_t *value = json_incref(given);
		if (!wanted)
			return error_set(err, EINVAL, "unknown %s %s", place->noun,
					 spell(&inner).text);
		if (json_is_null(value))
			json_object_del(object, inner.key);
		else if (check_value(wanted, &value, &inner, err) < 0)
			return error_result(err);
		else if (value != given)
			json_object_set(object, inner.key, value);
	}

	for (const struct field *field = schema->fields; field && (inner.key = field->name);
	     field++) {
		if (field->is_required && !json_object_get(object, field->name))
			return error_set(err, EINVAL, "the %s %s is missing", place->noun,
					 spell(&inner).text);
		if (field->default_json && !json_object_get(object, field->name))
			json_object_set_new(object, field->name,
					    json_loads(field->default_json, JSON_DECODE_ANY, NULL));
	}
	return 0;
}

int schema_check(const struct field *fields, json_t *object, const char *noun, struct error *err)
{
	return check_object(&(struct schema){ .fields = fields }, object, &(struct place){ noun },
			    err);
}
