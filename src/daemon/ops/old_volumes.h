/* Release 0.3.0 kept one disk for each service, as volumes/STACK/SERVICE. */
#pragma once

/* Gives each volume on those disks a disk of its own. What fails stays, for the next daemon. */
void old_volumes_migrate(void);
