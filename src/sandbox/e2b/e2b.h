/*
 * E2B's API, as docs/e2b.md describes it. Its routes are those of a control plane, which take a
 * tenant's token, and those of the daemon in each of E2B's sandboxes, which take that sandbox's.
 */
#pragma once

#include "sandbox/http/server.h"

bool e2b_is_meant(const struct request *request);
route_fn e2b_admit;
