/* The files that a new VM takes from the host, which are opened with the client's rights. */
#pragma once

#include "daemon/ops/launch.h"
#include "daemon/ops/ops.h"

/* Fails at once if any of them is missing. */
int run_files_check(const struct run_files *files, struct error *err);

/* Gives a new VM's directory its kernel and disks, and its spec their sizes. */
int run_files_place(const struct run_files *files, struct launch *launch, struct error *err);

/* Sends the `copies` to a guest that is ready. */
int run_files_copy_in(const struct run_files *files, struct launch *launch, struct error *err);
