/* An image's disk: made once from its layers, at the least size, and then grown in copies. */
#pragma once

#include "image/fetch.h"

/* Has the program `converter` fill `disk`, an empty file. */
int image_disk_convert(const char *converter, const struct fetch *fetch, int disk,
		       struct error *err);

/* `disk` is a copy of what that made. */
int image_disk_grow(int disk, uint64_t size, struct error *err);
