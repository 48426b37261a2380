/* A named snapshot in the store: making it durable, and checking it before it is used. */
#pragma once

#include "daemon/ops/launch.h"

struct snapshot {
	char name[NAME_SIZE];
	int dir;
	json_t *record;
	struct spec spec;
	bool is_stopped; /* It has only disks, from which a restore boots. */
};

#define NO_SNAPSHOT ((struct snapshot){ .dir = -1 })
void snapshot_close(struct snapshot *snapshot);
#define auto_snapshot __attribute__((cleanup(snapshot_close)))

/* Fails with EEXIST if there is a snapshot of that name. */
int snapshot_check_name(const char *name, struct error *err);

/* What a snapshot says of the VM: `created_ns`, `vm`, `vm_name`, `spec`, `working_set`, `key`. */
json_t *snapshot_origin(struct vm *vm, const struct spec *spec, const char *key);

/* Seals and syncs the frozen RAM, the state and the spec's files in `dir`. Adds snapshot.json. */
int snapshot_seal(int dir, json_t *origin, struct error *err);

/* When this returns, the sealed snapshot survives a power cut. */
int snapshot_commit(struct staging *staging, const char *name, struct error *err);

/* Reads snapshot.json. Fails with ENOENT, or with EBADMSG if that is damaged. */
int snapshot_open(struct snapshot *snapshot, const char *name, struct error *err);

/* Explains a failure to read the snapshot's files: it is damaged, or has just been removed. */
int snapshot_blame(const struct snapshot *snapshot, struct error *err);

bool snapshot_made_by(const struct snapshot *snapshot, const char *key);

/* Opens one of its files other than RAM, having checked that it is as it was sealed. */
int snapshot_open_file(const struct snapshot *snapshot, const char *name, struct error *err);

/* Checks that its files are as they were sealed, and opens its RAM. Returns the state file. Not if
 * stopped. */
int snapshot_check(const struct snapshot *snapshot, struct frozen *frozen, struct error *err);

/*
 * The mounts of a VM in `stack` that is restored from it, or rolled back if it had the mounts
 * `own`. A volume's disk is that VM's named volume if it was before, or if the name is free.
 */
json_t *snapshot_mounts_for(const struct snapshot *snapshot, const char *stack, const json_t *own);

/* Checks its files, gives them to the launch, and leaves a paused VMM at that instant, or boots. */
int snapshot_restore(const struct snapshot *snapshot, struct launch *launch, enum ram_mode mode,
		     struct error *err);

/* As docs/socket.yaml describes it. */
json_t *snapshot_describe(const struct snapshot *snapshot);
