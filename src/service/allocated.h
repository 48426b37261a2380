/* Small allocations in the two daemons. Both abort if memory runs out, which harms no VM. */
#pragma once

#include <stdlib.h>

static inline __attribute__((returns_nonnull)) void *allocated(void *pointer)
{
	if (!pointer)
		abort();
	return pointer;
}
