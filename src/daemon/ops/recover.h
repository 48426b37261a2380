/* At the daemon's start: finds the VMs that are in the store, and undoes what was left half done.
 */
#pragma once

#include "daemon/host/daemon.h"

int recover_store(struct daemon *daemon, struct error *err);
