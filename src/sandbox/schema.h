/* Checks a request against the part of JSON Schema that docs/openapi.yaml uses. */
#pragma once

#include "sandbox/service.h"

/*
 * Returns `value` in its canonical form, or NULL: with defaults and without nulls, sizes as bytes,
 * commands and lists as arrays, and pools as objects. `name` is for messages; NULL is the body.
 */
json_t *schema_apply(const json_t *schema, json_t *value, const char *name, struct error *err);
