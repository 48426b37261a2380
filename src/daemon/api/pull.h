/* Brings an image into the store: once, however many calls ask for it together. */
#pragma once

#include "daemon/api/call.h"
#include "daemon/vm/images.h"

/*
 * Finds or gets the call's `image`, as its `pull`, `insecure`, `registry_env` and `tag` say.
 * `policy` is the default of `pull`. Returns whether the image is new to the store.
 */
int pull_image(const struct call *call, const char *policy, struct image *image, struct error *err);
