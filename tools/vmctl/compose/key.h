/* One key of a service in a Compose file, and checks of the type of its value. */
#pragma once

#include "service.h"

/* One key, with its value, which is never null. */
struct key {
	const struct project *project;
	const char *service;
	const char *where; /* Such as "services.web.ports". */
	json_t *value;
	json_t *result; /* As service.h describes it. */
	json_t *run;	/* In the result. */
	const char *param;
};

#define key_fail(key, format, ...) fail("%s" format, (key)->where, ##__VA_ARGS__)

/* These give NULL once they have reported that `value` is something else. */
const char *key_text(const struct key *key, const json_t *value);
json_t *key_list(const struct key *key);
json_t *key_mapping(const struct key *key);
/* The same for a mapping whose values are text or null. */
json_t *key_pairs(const struct key *key);
/* Reads each item of a list, until one fails. Returns 0 or FAILED. */
int key_each(const struct key *key, int (*read)(const struct key *key, json_t *item));
/* 1, 0 or FAILED. */
int key_boolean(const struct key *key, const json_t *value);
/* 1 or 0 for a field of `mapping`, `fallback` if it is missing, or FAILED. */
int key_flag(const struct key *key, const json_t *mapping, const char *field, bool fallback);
/* A file's mode, or FAILED. It is octal unless it has an 8 or a 9, as tools that write YAML give
 * it. */
int key_mode(const struct key *key, const char *text);
/* Warns of the fields that are not in `known`, and refuses those in it that are not text. */
int key_check_fields(const struct key *key, json_t *mapping, const char *const *known);
#define FIELDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* The field of `object`, made by `make` if it is missing. */
json_t *field_of(json_t *object, const char *field, json_t *(*make)(void));
/* Adds it once, since an override file may say it again. */
void add_text(json_t *list, const char *text);
