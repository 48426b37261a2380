/* Makes an empty ext4 file system, with libext2fs, so that the host's mke2fs.conf has no say. */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "base/error.h"

#define EXT4_BLOCK UINT64_C(4096)

/*
 * Formats `fd`, an empty file, and sizes it to be just large enough for `blocks` of data and
 * `inodes`. The file system has no root directory yet. resize2fs can grow it without moving
 * anything.
 */
int ext4_format(ext2_filsys *fs, int fd, uint64_t blocks, uint64_t inodes, struct error *err);

/* Turns libext2fs's error `code` into an error. Returns 0 if `code` is 0. */
int ext4_check(errcode_t code, const char *doing, struct error *err);
