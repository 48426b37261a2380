/* Boots a VM again after it has ended, if its policy says so. The caller has acquired it. */
#pragma once

#include "daemon/vm/vm.h"

/* For a VM that has ended. */
void restart_schedule(struct vm *vm);

/* Somebody has stopped or started it, so no restart is due, and the count begins anew. */
void restart_cancel(struct vm *vm);

/* Waits out a restart that is due, and returns whether one was. The VM need not be acquired. */
bool restart_await(struct vm *vm, int client);
