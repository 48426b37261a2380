/* The service's own directory (docs/sandboxd.md): its secret, and tables of records. */
#pragma once

#include "sandbox/service.h"

/* Makes it if need be, and keeps every other service out of it. */
int state_open(const char *path, struct error *err);

/* With which previews are signed. */
const char *state_secret(void);

/*
 * A name for a VM or a snapshot. A fork's children add a number to it. Whatever has such a name and
 * is in no table is removed, so claim the name (claim.h) until it is in one.
 */
struct own_name {
	char text[sizeof("sandbox-01234567-0123456789ab")];
};

struct own_name state_make_name(void);

/* False for what is not this service's, such as an operator's copy of a sandbox. */
bool state_parse_name(const char *name, struct own_name *own);

/* Records by key, each also a file. Changes to one key must not overlap. */
struct table {
	int dir;
	pthread_mutex_t lock;
	json_t *records;
};

int table_open(struct table *table, const char *name, struct error *err);

/* These return a reference. The first may be NULL, and the second is an object by key. */
json_t *table_get(struct table *table, const char *key);
json_t *table_all(struct table *table);

/* What is not `durable` survives the service, but perhaps not a power cut. */
int table_put(struct table *table, const char *key, json_t *record, bool durable,
	      struct error *err);
int table_drop(struct table *table, const char *key, bool durable, struct error *err);

/* Adds a record to an array that is in the order of "created_ms". */
void records_insert(json_t *list, json_t *record);
