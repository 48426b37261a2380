/*
 * What all of vmfork-sandboxd shares. There is a thread for each connection and a few that keep the
 * pools, and each blocks freely. Records are JSON objects that never change once others can see
 * them, so a reference is as good as a copy. The service exits if memory runs out: that harms no
 * VM.
 */
#pragma once

#include "base/log.h"
#include "base/name.h"
#include "base/thread.h"
#include "service/allocated.h"

/* From the command line. Fixed before the first thread starts. */
struct settings {
	const char *store;
	const char *state;
	const char *token_file;
	const char *preview_url;
	json_t *sources; /* Real paths, or NULL for any. */
	json_t *allow;
	uint64_t pool_cap;
	uint64_t pool_budget;
	uint64_t probe_interval_ms;
	uint64_t client_timeout_ms;
};

extern struct settings settings;

/* The time of day, which unlike now_ns() means the same after a reboot. */
static inline json_int_t date_ms(void)
{
	return (json_int_t)(clock_ns(CLOCK_REALTIME) / NS_PER_MS);
}

static inline json_t *json_date(json_int_t ms)
{
	return json_timestamp((uint64_t)ms * NS_PER_MS);
}

/* A field of an object, or 0 if it is not an integer. */
static inline json_int_t json_count(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline bool json_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static inline bool json_text_is(const json_t *object, const char *key, const char *text)
{
	return strcmp(json_text(object, key), text) == 0;
}

/* Gives `json` those of the named fields that `from` has. */
#define json_pick(json, from, ...)                                                                 \
	for (const char *const *key_ = (const char *const[]){ __VA_ARGS__, NULL }; *key_; key_++)  \
	json_object_set(json, *key_, json_object_get(from, *key_))
