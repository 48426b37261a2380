/* Forks from inside: queues the callers of the vmfork command for the host's AGENT_SERVE_FORKS. */
#pragma once

#include "connection.h"

request_handler forks_handle;

/* Puts the command, whose file is the detached mount `program`, and its socket under /run. */
void forks_install(int program);

/* Applies AGENT_BOOT or AGENT_CLONED, before the original's connections are closed. */
void forks_take_identity(const struct frame *request);
