#pragma once

#include <sys/types.h>

/*
 * The disk (not the partition) that holds a file, or 0 if there is none. For a btrfs on several
 * devices, the device that was mounted.
 */
dev_t block_device_of(int fd);
