/* The guest's name, in the kernel and in /etc. */
#pragma once

#include "base/error.h"

/* Trouble with /etc, which is the user's and may be read-only or full, is only logged. */
int hostname_set(const char *name, struct error *err);
