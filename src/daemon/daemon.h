/*
 * What all of vmforkd's threads share. There is a thread for each client and one for each live VM,
 * and each of them blocks freely, so that a slow VM or client holds up nobody else.
 */
#pragma once

#include <jansson.h>
#include <sys/queue.h>

#include "base/thread.h"
#include "base/util.h"
#include "store/store.h"

struct daemon {
	struct store store;
	char *program_dir; /* Where the VMM, the agent and the default kernel are. */

	/* Held for reading by whatever changes the store; for writing to recover it, or to exit. */
	pthread_rwlock_t exit_gate;

	/* Guards what follows and the changing fields of every VM. Never held across I/O. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, vm) vms; /* Oldest first. */
	json_t *auto_removed; /* The last few, so that vm.wait can still say how they ended. */
	json_t *keys_in_use;  /* See registry_claim(). */
};

static inline void json_decref_ptr(json_t **json)
{
	json_decref(*json);
}

#define auto_json __attribute__((cleanup(json_decref_ptr)))

#define copy_text(array, text) ((void)snprintf(array, sizeof(array), "%s", text))

/* A field of an object, or "" if it is not a string. */
static inline const char *json_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

/* Whether it is an array of strings, or NULL. */
bool json_is_texts(const json_t *array);

/* The caller holds the exit gate for writing. */
_Noreturn void daemon_exit(void);

/* A line in the daemon's own log. */
void daemon_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A JSON string of untrusted text, without control characters or invalid UTF-8. */
json_t *json_printable(const char *text);

/* As 2026-01-31T12:00:00Z. */
json_t *json_timestamp(uint64_t ns);

/* Reads a JSON object of the store. Fails with EBADMSG if it is missing or malformed. */
json_t *json_read_file(int dir, const char *name, struct error *err);
int json_write_file(int dir, const char *name, const json_t *json, bool durable, struct error *err);
