/* A VM's limits on its use of the host, as calls give them and as specs keep them. */
#pragma once

#include "daemon/api/call.h"

#define CPU_PERIOD_US 100000

bool limit_spec_is_given(const struct call *call);

/* Applies the call's to `json`, a spec of the caller's own, unless the host cannot enforce them. */
int limit_spec_apply(json_t *json, const struct call *call, struct error *err);

/* Gives `json` those of another spec, or with NULL none. */
void limit_spec_copy(json_t *json, const json_t *from);

/* With defaults in place of zeros, but for I/O, which has none. */
struct limits limit_spec_in_effect(const struct spec *spec);
