/* A polled virtio-blk driver for vmfork's disk. It touches nothing until it is first used. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SECTOR_SIZE 512

/* In bytes, or 0 if there is no disk. The others need a disk, and a range of whole sectors. */
uint64_t disk_size(void);

/* Has the device copy to or from RAM at `offset`. Returns false on an I/O error. */
bool disk_transfer(bool write, uint64_t position, uint64_t size, uint64_t offset);

/* Starts to write a block after the last, unless that is still under way. Does not wait. */
void disk_scribble(void);

/* As pattern_sum() does for RAM. */
bool disk_sum(uint64_t position, uint64_t size, uint64_t *sum);
