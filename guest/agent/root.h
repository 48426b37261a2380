/* The guest's file systems. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Makes the disk the root, and mounts what programs expect to find in it. */
int root_mount(bool keep_run, struct error *err);

/* What is not in use of a grown disk is hole, and zeroing its inode tables would only fill it. */
#define EXT4_OPTIONS "noinit_itable"
