/* The table of methods and their parameters, and what is done around every call. */
#pragma once

#include "daemon/call.h"

/* Both fail with ENOSYS if there is no such method. */
int methods_check(const char *name, json_t *params, struct error *err);
int methods_call(const char *name, struct call *call, struct error *err);
