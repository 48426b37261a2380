/*
 * A scratch guest boots from copies of some disks, with no network and no command, so that its
 * agent can read them. The host never has to. It is in no registry, and goes with its launch.
 */
#pragma once

#include "daemon/ops/launch.h"

/* Also drops the launch's VM. */
void scratch_drop(struct launch *launch);
#define auto_scratch __attribute__((cleanup(scratch_drop)))

/* Takes the launch, and drops it once its guest's last client has gone. */
int scratch_linger(struct launch *launch, struct error *err);

/*
 * Fills the folder of `volume`, a mount of the launch `owner` that is pending and empty, with that
 * volume's files on `disk`.
 */
int scratch_unpack_volume(const struct launch *owner, const struct mount *volume, int disk,
			  struct error *err);
