#pragma once

#include <sys/types.h>

/* The whole disk under a file, or 0 if there is none. Of btrfs's several, the one mounted. */
dev_t block_device_of(int fd);
