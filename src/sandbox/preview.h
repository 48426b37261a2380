/*
 * Previews: signed, expiring tokens that each lead to one port of one sandbox. A token fits in a
 * label of a host name, and comes there or after /preview/.
 */
#pragma once

#include "sandbox/http.h"

#define PREVIEW_PLACEHOLDER "{token}"

bool preview_is_meant(const struct request *request);

/* Checks the token, and routes the request to the proxy. */
route_fn preview_admit;
