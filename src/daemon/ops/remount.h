/*
 * Gives a clone other folders and texts than its source had, before its hooks run. One on a path
 * that the source has mounted takes that mount's place, and the rest are added.
 */
#pragma once

#include "daemon/ops/ops.h"

/* Puts `files->mounts` into the spec of a clone. */
int remount_spec(struct remounts *remounts, struct spec *spec, const struct run_files *files,
		 struct error *err);

/* Follows launch_restore(). If there is anything to do, it leaves the guest running. */
int remount_guest(struct launch *launch, struct error *err);
