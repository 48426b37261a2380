/*
 * Tables of records, such as leases. A table is a folder of the state, with a file for each record.
 * A record is a reference-counted struct that never changes, so reading it needs no lock. To change
 * one, copy the struct, edit the copy, and put that in the table. Such a copy is called a draft.
 */
#pragma once

#include "sandbox/util/state.h"

/* Both accept NULL. record_drop() takes the address of the pointer. */
void *record_ref(const void *record);
void record_drop(void *address);
#define auto_record __attribute__((cleanup(record_drop)))

/* For a list, which is an array of references that ends with NULL. */
void records_drop(void *address);
#define auto_records __attribute__((cleanup(records_drop)))

struct table {
	size_t record_size;
	json_t *(*encode)(const void *record);
	bool (*decode)(json_t *json, void *record); /* The record may point into `json`. */
	pthread_mutex_t lock;
	int dir;
	json_t *index; /* Each record's address, by its key. */
};

int table_open(struct table *table, const char *folder, struct error *err);

/* Returns a reference, or NULL. */
void *table_get(struct table *table, const char *key);

/* Lists the records for which wanted(record, like) is true, or else all; oldest first. */
void *table_select(struct table *table, bool (*wanted)(const void *, const void *),
		   const void *like);

/* The caller keeps two changes of one key from overlapping. The first returns the new record. */
void *table_put(struct table *table, const char *key, const void *draft, bool durable,
		struct error *err);
int table_remove(struct table *table, const char *key, bool durable, struct error *err);
