/* Boots a template's VM, takes it through the specification's steps, and snapshots it. */
#pragma once

#include "sandbox/state.h"

/*
 * `name`, which the caller has claimed, is that of the VM and then of the snapshot. Gives
 * `template` the fields that the build decides.
 */
int build_template(const json_t *spec, const json_t *source, const struct own_name *name,
		   json_t *template, struct error *err);
