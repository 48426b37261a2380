/* A named snapshot in the store: making it durable, and checking it before it is used. */
#pragma once

#include "daemon/launch.h"

struct snapshot {
	char name[NAME_SIZE];
	int dir;
	json_t *record;
	struct spec spec;
};

#define NO_SNAPSHOT ((struct snapshot){ .dir = -1 })
void snapshot_close(struct snapshot *snapshot);
#define auto_snapshot __attribute__((cleanup(snapshot_close)))

/*
 * Completes the captured files in `staging` with the state file and a description, and commits
 * them. When this returns, the snapshot survives a power cut.
 */
int snapshot_commit(struct staging *staging, const char *name, struct vm *vm, int state,
		    const char *key, struct error *err);

/* Reads its description. Fails with ENOENT, or with EBADMSG if that is damaged. */
int snapshot_open(struct snapshot *snapshot, const struct store *store, const char *name,
		  struct error *err);

/* Checks its files, copies them into the launch, and leaves a paused VMM at that instant. */
int snapshot_restore(const struct snapshot *snapshot, struct launch *launch, struct error *err);

/* As docs/socket.md describes it. */
json_t *snapshot_describe(const struct snapshot *snapshot);
