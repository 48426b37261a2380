/* The guest's file systems. */
#pragma once

#include "base/error.h"

/* Makes the disk the root, and mounts what programs expect to find in it. */
int root_mount(struct error *err);
