/* The part of a spec that is about the network, and how a call's parameters change it. */
#pragma once

#include "daemon/api/call.h"

/* Applies `network`, `allow`, `ports` and `idle_timeout_ms` to `json`, a spec of the caller's own.
 */
int network_spec_apply(json_t *json, struct call *call, struct error *err);

/* For a new VM that is a copy of another: its ports are to get host ports of their own. */
void network_spec_inherit(json_t *json);

/* Gives `json` all of those settings from the spec `from`. */
void network_spec_copy(json_t *json, const json_t *from);
