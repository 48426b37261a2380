/*
 * An image's disk is made once from its layers, as small as possible. Each VM grows its own copy.
 */
#pragma once

#include "image/fetch.h"

/* Runs the program `converter` to fill `disk`, an empty file, from the fetched layers. */
int image_disk_convert(const char *converter, const struct fetch *fetch, int disk,
		       struct error *err);

/* Grows `disk`, a copy of a converted disk, to `size` bytes. */
int image_disk_grow(int disk, uint64_t size, struct error *err);

/* As rootfs_check() and rootfs_list(), with no rights. */
int image_disk_check(int disk, struct error *err);
char *image_disk_list(int disk, const char *directory, struct error *err);
