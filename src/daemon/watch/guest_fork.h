/*
 * Forks that a guest asks for. A VM with allow_fork has a thread that holds an AGENT_SERVE_FORKS
 * request open, and is otherwise asleep.
 */
#pragma once

#include "daemon/vm/vm.h"

/* Serves the guest for as long as the VM's current VMM lasts, if its spec allows it to fork. */
void guest_fork_serve(struct vm *vm);

/* Whether a guest asked for this VM. */
bool guest_fork_made(const struct vm *vm);
