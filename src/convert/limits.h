/* What the converter and whoever starts it both know. */
#pragma once

#include "base/util.h"

/* Compressed or not. */
#define LAYER_MAX_SIZE (64 * GIB)

/* Whom root becomes in order to handle an image. */
#define NOBODY 65534
