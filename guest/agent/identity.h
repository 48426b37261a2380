/* What sets a VM apart from its relatives: random state, clock, hostname and identity file. */
#pragma once

#include "wire/frame.h"

/* Applies the fields of AGENT_BOOT or AGENT_CLONED. */
int identity_take(const struct frame *request, struct error *err);

/* Only its "time_ns". */
int identity_set_clock(const struct frame *request, struct error *err);
