/* Helpers for jansson. A program that includes this header must link with jansson. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define auto_json __attribute__((cleanup(json_decrefp)))

/* A field of an object, or "" if it is not a string. */
static inline const char *json_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

/*
 * Copies the field `key` from `from` to `json`. If `from` lacks the field, removes it from `json`.
 */
static inline void json_mirror(json_t *json, const json_t *from, const char *key)
{
	if (json_object_set(json, key, json_object_get(from, key)) < 0)
		json_object_del(json, key);
}

/* Whether `array` is NULL or an array of strings. */
bool json_is_texts(const json_t *array);

/* A JSON string of untrusted text, without control characters or invalid UTF-8. */
json_t *json_printable(const char *text);

/* Formats nanoseconds since the epoch, as in 2026-01-31T12:00:00Z. */
json_t *json_timestamp(uint64_t ns);

/* Reads a file that json_write_file() made. Fails with EBADMSG if it is missing or malformed. */
json_t *json_read_file(int dir, const char *name, struct error *err);
int json_write_file(int dir, const char *name, const json_t *json, bool durable, struct error *err);
