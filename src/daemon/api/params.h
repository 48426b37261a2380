/* Checks a call's parameters against its method's description in docs/socket.yaml. */
#pragma once

#include "base/json.h"

/*
 * Removes the parameters that are null, and adds no defaults: an absent parameter is inherited.
 * Fails with ENOSYS if there is no such method. Any thread may call it.
 */
int params_check(const char *method, json_t *params, struct error *err);
