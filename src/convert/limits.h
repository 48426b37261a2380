/* Constants shared by the converter and the code that starts it. */
#pragma once

#include "base/util.h"

/* Applies both before and after decompression. */
#define LAYER_MAX_SIZE (64 * GIB)

/* The user and group that root switches to before handling an image. */
#define NOBODY 65534
