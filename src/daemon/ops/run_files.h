/* The files that a vm.run takes from the host, with its client's rights. */
#pragma once

#include "daemon/api/call.h"
#include "daemon/ops/launch.h"

/* Fails at once if any of them is missing. */
int run_files_check(const struct call *call, struct error *err);

/* Gives a new VM's directory its kernel and disks, and its spec their sizes. */
int run_files_place(const struct call *call, struct launch *launch, struct error *err);

/* Sends the `copies` to a guest that is ready. */
int run_files_copy_in(const struct call *call, struct launch *launch, struct error *err);
