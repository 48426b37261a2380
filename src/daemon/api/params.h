/* The kinds of parameter, and the check of a call's parameters against a table of them. */
#pragma once

#include "base/json.h"
#include "base/util.h"

enum param_type {
	PARAM_FLAG,
	PARAM_INTEGER, /* From `min` to `max`. */
	PARAM_SIZE,    /* The same, in bytes. */
	PARAM_TEXT,    /* Of `min` to `max` bytes. */
	PARAM_NAME,
	PARAM_PATH,   /* Absolute. */
	PARAM_CHOICE, /* One of `choices`. */
	PARAM_SIGNAL,
	PARAM_RESTART,
	PARAM_DESTINATIONS,
	PARAM_PORTS,
	PARAM_TEXTS, /* At least `min`. */
	PARAM_ENV,
	PARAM_LABELS,
	PARAM_OBJECTS, /* At most `max`, each with `fields`. */
};

struct param {
	const char *name; /* NULL ends a table. */
	enum param_type type;
	uint64_t min;
	uint64_t max;
	bool required;
	const char *choices; /* As a message has them: "a, b or c". */
	const struct param *fields;
};

/* Also removes the parameters that are null. Fails with ENOSYS if there is no such method. */
int params_check(const char *method, json_t *params, struct error *err);
