/* The daemon's exit. VMs run on without it, unless they are hibernated first. */
#pragma once

#include "base/error.h"

/* Stops all operations, and hibernates every live VM. On failure, operations go on again. */
int shutdown_hibernate_all(struct error *err);

/* Removes the socket, so that clients start the next daemon rather than wait for this one. */
void shutdown_retire_socket(void);

/* The caller has stopped all operations. */
_Noreturn void shutdown_exit(void);
