/* The CPU architecture, which every stored format names. */
#pragma once

#include <string.h>

#include "arch/host.h"
#include "base/error.h"

/* Fails unless `name` is this build's. Release 0.3.0 wrote no name, and ran only on x86-64. */
static inline int architecture_check(const char *name, struct error *err)
{
	name = name[0] ? name : "x86-64";
	if (strcmp(name, ARCHITECTURE) == 0)
		return 0;
	return error_set(err, ENOTSUP, "it was made on %.32s, and this host is " ARCHITECTURE,
			 name);
}
