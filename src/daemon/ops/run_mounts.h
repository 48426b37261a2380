/* Turns the mounts that a client asks for into those of a new VM's spec, and finds their files. */
#pragma once

#include "daemon/ops/launch.h"
#include "daemon/ops/ops.h"
#include "service/name_lock.h"

/* Starts as NO_RUN_MOUNTS. It holds the named volumes from run_mounts_begin() on. */
struct run_mounts {
	json_t *list;
	size_t lock_count;
	struct name_lock locks[MAX_MOUNTS];
	struct staging pending; /* For volumes that are to be folders, and are not yet. */
};

#define NO_RUN_MOUNTS ((struct run_mounts){ .pending = NO_STAGING })
void run_mounts_drop(struct run_mounts *mounts);
#define auto_run_mounts __attribute__((cleanup(run_mounts_drop)))

/* Checks all that can be checked without changing anything. The VM `replaced` may be NULL. */
int run_mounts_begin(struct run_mounts *mounts, const struct run_options *options,
		     const struct vm *replaced, struct error *err);

/* Gives the launch, which has its other files, its mounts and the disks of its volumes. */
int run_mounts_place(struct run_mounts *mounts, struct launch *launch, const struct vm *replaced,
		     struct error *err);

/* Call just before the VM is committed. */
int run_mounts_commit(const struct run_mounts *mounts, struct error *err);
