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
	bool is_verbose;
	bool keeps_socket; /* It is the service manager's. */

	/* Held for reading by whatever changes the store; for writing to recover it, or to exit. */
	pthread_rwlock_t exit_gate;

	/* Guards what follows and the changing fields of every VM. Never held across I/O. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, vm) vms; /* Oldest first. */
	json_t *auto_removed; /* The last few, so that vm.wait can still say how they ended. */
	json_t *keys_in_use;  /* See registry_claim(). */
	bool store_is_full;   /* See space.h. */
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

/* Gives `json` the field that `from` has, or takes it away if that has none. */
static inline void json_mirror(json_t *json, const json_t *from, const char *key)
{
	if (json_object_set(json, key, json_object_get(from, key)) < 0)
		json_object_del(json, key);
}

/* Whether it is an array of strings, or NULL. */
bool json_is_texts(const json_t *array);

/* So that clients start the next daemon, rather than wait for this one. */
void daemon_retire_socket(const struct daemon *daemon);

/* The caller holds the exit gate for writing. */
_Noreturn void daemon_exit(void);

/* A line of JSON in the daemon's own log. Takes `fields`. */
void daemon_log_fields(const char *level, json_t *fields);

/* The same for a failure that no client is told of. */
void daemon_log_about(const char *id, const char *name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define daemon_log(...) daemon_log_about(NULL, NULL, __VA_ARGS__)
#define vm_log(vm, ...) daemon_log_about((vm)->id, (vm)->name, __VA_ARGS__)

/* A JSON string of untrusted text, without control characters or invalid UTF-8. */
json_t *json_printable(const char *text);

/* As 2026-01-31T12:00:00Z. */
json_t *json_timestamp(uint64_t ns);

/* Reads a JSON object of the store. Fails with EBADMSG if it is missing or malformed. */
json_t *json_read_file(int dir, const char *name, struct error *err);
int json_write_file(int dir, const char *name, const json_t *json, bool durable, struct error *err);
