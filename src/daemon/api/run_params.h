/* Checks that the parameters of a vm.run go together, and adds an image's defaults to them. */
#pragma once

#include "daemon/api/call.h"
#include "daemon/vm/images.h"

int run_params_check(const struct call *call, struct error *err);

/*
 * Rewrites the call's parameters as if the client had spelled out all that its `image`, unless that
 * is NULL, says. Afterwards `command` is the whole main command, or absent.
 */
int run_params_complete(struct call *call, const struct image *image, struct error *err);
