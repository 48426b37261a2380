/*
 * The store's directories (docs/store.md). A VM, snapshot or image that is being made or removed is
 * in tmp/. It enters or leaves its final directory by one rename, so a crash leaves nothing half
 * made.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "store/tree.h"

#define STORE_VERSION 1

struct store {
	char *path; /* Absolute. */
	int root;
	int vms;
	int snapshots;
	int images;
	int volumes;
	int tmp;
	bool reflink;
};

/* Creates the store if need be. `store` is never closed: it lasts as long as the process. */
int store_open(struct store *store, const char *path, struct error *err);

/* The size of the store's file system, and how much of that is free. */
void store_space(const struct store *store, uint64_t *total, uint64_t *available);

/* Fails unless `size` more bytes leave it well short of full, which would hang its guests. */
int store_check_room(const struct store *store, uint64_t size, struct error *err);

/* A directory in tmp/, which staging_drop() removes unless it has been committed. */
struct staging {
	const struct store *store;
	char name[17]; /* Empty if there is nothing to remove. */
	int dir;
};

#define NO_STAGING ((struct staging){ .dir = -1 })
void staging_drop(struct staging *staging);
#define auto_staging __attribute__((cleanup(staging_drop)))

int staging_create(struct staging *staging, const struct store *store, struct error *err);

/*
 * Renames the staging directory to `name` in `parent`. Fails with EEXIST if the name is taken.
 * staging->dir stays open.
 */
int staging_commit(struct staging *staging, int parent, const char *name, struct error *err);

/* Swaps the staging directory with the existing `name`. staging_drop() then removes the old one. */
int staging_replace(struct staging *staging, int parent, const char *name, struct error *err);

/* Removes the directory `name` of `parent`, and the files in it. */
int store_remove(const struct store *store, int parent, const char *name, struct error *err);

/* Syncs every regular file in a directory. */
int store_sync_files(int dir, struct error *err);
