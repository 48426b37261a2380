/* AGENT_MOUNT: puts shared folders, volumes and the like in place, as the guest boots. */
#pragma once

#include "connection.h"

request_handler mount_handle;

/* The root disk, with nothing mounted on it and always writable; "/" if that is the same. */
const char *mounts_bare_root(void);

/* Removes what another VM's mounts left on the root disk. */
void mounts_discard_own(void);

/* Remounts the volumes' disks and the root read-only, which leaves their journals clean. */
void mounts_finish(void);
