/* A loop whose turns mostly wait for a VMM or for the disk, spread over a few threads. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef int parallel_fn(void *context, size_t index, struct error *err);

/* Calls `run` for each index below `count`, within the caller's operation. Stops at a failure. */
int parallel_for(size_t count, parallel_fn *run, void *context, struct error *err);
