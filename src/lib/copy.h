/* File copies. The daemon only connects the library to the agent, and never touches the files. */
#pragma once

#include "lib/params.h"

/* Calls vm.put or vm.get, and returns a blocking socket to the agent. */
int copy_connect(struct params *params, struct vmfork_store *store, const char *method,
		 uint64_t stall_ms, struct vmfork_error **error);
