/* Writes a tree as an ext4 file system: first the metadata, and then the files' data. */
#pragma once

#include "convert/ext4_format.h"
#include "convert/tree.h"

struct ext4 {
	int fd;
	ext2_filsys fs;
	blk64_t next_block; /* Data is laid end to end, which keeps the host's extents few. */
};

/* Sets each node's `number` and `links`, which stays 0 in a node that has no name left. */
int ext4_create(struct ext4 *ext4, int fd, struct tree *tree, struct error *err);

/*
 * ext4_allocate() gives a regular file its blocks, which read as zeros. ext4_write() then fills
 * some of them.
 */
int ext4_allocate(struct ext4 *ext4, const struct node *node, struct error *err);
int ext4_write(struct ext4 *ext4, const struct node *node, uint64_t offset, const char *bytes,
	       size_t size, struct error *err);

int ext4_finish(struct ext4 *ext4, struct error *err);
