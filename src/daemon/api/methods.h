/* The table of methods and their parameters, and what is done around every call. */
#pragma once

#include "daemon/api/call.h"

/* Fails with ENOSYS if there is no such method. */
int methods_call(const char *name, struct call *call, struct error *err);
