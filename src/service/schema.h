/*
 * Checks a request against a JSON Schema, which tools/lib/schema_tables.py has turned into constant
 * structs. It keeps no state, so any thread may call it.
 */
#pragma once

#include "base/json.h"
#include "base/util.h"

/*
 * Implements `format: NAME` as a function format_NAME, which the program defines. It gets a value
 * of the schema's type, and may replace it with a canonical form before the bounds are checked.
 */
typedef int format_fn(json_t **value, struct error *err);

struct schema {
	const char *types; /* As a message has them: "array or string". */
	/* Of an integer, or of the length of a string, an array or an object. */
	json_int_t min, max;
	bool is_size; /* Messages give the bounds in KiB, MiB and so on. */
	format_fn *format;
	const char *const *choices; /* Ends with NULL. */
	const char *choices_text;
	const struct schema *items; /* Of an array, or of an object that may have any key. */
	const struct field *fields;
};

struct field {
	const char *name; /* NULL ends a list. */
	struct schema schema;
	bool is_required;
	const char *default_json;
};

format_fn format_name;

/*
 * Checks `object`, and makes it canonical in place: null fields go, defaults are added, and formats
 * are applied. Fails with EINVAL. `noun` is what messages call a field, such as "parameter".
 */
int schema_check(const struct field *fields, json_t *object, const char *noun, struct error *err);
