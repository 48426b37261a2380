/*
 * vmfork-sandboxd leases VMs to tenants over HTTP. Every file of the service includes this header.
 *
 * The layers are util, dockerfile, model, http, e2b and routes. Each calls only those before it.
 *
 * Each HTTP connection, and each background task on a VM, has a thread of its own. So a call to
 * vmforkd that blocks delays only the work on that VM. The service aborts if memory runs out.
 *
 * Mutexes guard memory that tenants share. Under a mutex, wait for no other lock and do no I/O: no
 * file, no call to vmforkd and no log line. Named locks each concern one tenant or one VM, and may
 * be held across I/O. Take them in this order:
 *
 *   1. "key TENANT KEY" or "build TENANT ID", on which a repeated request waits for the first
 *   2. the name of a VM or a snapshot (state.h)
 *   3. "pause ID", held through a pause or a resume
 *   4. "templates TENANT" or "lease ID", held while that record is read, changed and written
 *
 * The reconciler's "job" and "jobs" names, and a pool's "prewarm", come before all of these.
 */
#pragma once

#include "base/log.h"
#include "base/name.h"
#include "base/thread.h"
#include "service/allocated.h"
#include "service/name_lock.h"

#define PREVIEW_PLACEHOLDER "{token}"

/* From the command line. Fixed before the first thread starts. */
struct settings {
	const char *listen, *store, *state, *token_file, *preview_url;
	json_t *sources; /* Real paths, or NULL for any. */
	json_t *allow;
	uint64_t pool_cap;
	uint64_t pool_budget;
	uint64_t probe_interval_ms;
	uint64_t client_timeout_ms;
};

extern struct settings settings;

/* Exits after --help, --version or an unknown option. */
int settings_parse(int argc, char **argv, struct error *err);

/* As error_set() and error_wrap(), for a function that returns a pointer. */
#define error_null(err, code, ...) (error_format(err, code, __VA_ARGS__), NULL)
#define error_wrap_null(err, ...) (error_prefix(err, __VA_ARGS__), NULL)

/* The time of day, which unlike now_ns() means the same after a reboot. */
static inline json_int_t date_ms(void)
{
	return (json_int_t)(clock_ns(CLOCK_REALTIME) / NS_PER_MS);
}

#define LAST_DATE_MS 9000000000000 /* That json_date() can write. */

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

/* An item of an array, or "" if it is not a string. */
static inline const char *json_text_at(const json_t *array, size_t index)
{
	return json_string_value(json_array_get(array, index)) ?: "";
}

/* A field of an object, or NULL if it is not a string. */
#define json_text_or_null(object, key) json_string_value(json_object_get(object, key))

static inline bool json_text_is(const json_t *object, const char *key, const char *text)
{
	return strcmp(json_text(object, key), text) == 0;
}

/* Copies the named fields from `from` to `json`, skipping those that are absent. */
#define json_pick(json, from, ...)                                                                 \
	for (const char *const *key_ = (const char *const[]){ __VA_ARGS__, NULL }; *key_; key_++)  \
	json_object_set(json, *key_, json_object_get(from, *key_))
