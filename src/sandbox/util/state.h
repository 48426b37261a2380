/* The service's own directory (docs/sandboxd.md): its identity, and its folders of JSON files. */
#pragma once

#include "sandbox/util/service.h"

/* Creates the directory if need be, and locks out any other vmfork-sandboxd. */
int state_open(const char *path, struct error *err);

/* The key that signs previews. */
const char *state_secret(void);

/* Returns a new file with no name, for a body that is not to be held in memory. */
int state_spool(struct error *err);

/*
 * A name for one of the service's VMs or snapshots. A fork's children add a number to it. Anything
 * that has such a name and no record is a stray, which the reconciler removes. So hold the name as
 * a named lock until the record is written.
 */
struct own_name {
	char text[sizeof("sandbox-01234567-0123456789ab")];
};

struct own_name state_make_name(void);

/* Returns false for any other name, such as that of an operator's copy of a sandbox. */
bool state_parse_name(const char *name, struct own_name *own);

/* Opens a folder as *dir, creating it if need be. Returns each KEY.json in it by KEY, or NULL. */
json_t *state_load(const char *folder, int *dir, struct error *err);

/* A change that is not `durable` survives the service, but perhaps not a power cut. */
int state_write(int dir, const char *key, const json_t *json, bool durable, struct error *err);
int state_remove(int dir, const char *key, bool durable, struct error *err);
