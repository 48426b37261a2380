/* At the daemon's start: finds the VMs in the store, and undoes what was left half done. */
#pragma once

#include "base/error.h"

int recover_store(struct error *err);
