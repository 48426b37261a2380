/* Locks that go by a name, for work that waits for the disk or the daemon. */
#pragma once

#include "sandbox/service.h"

/* Zeroed, it holds nothing. */
struct claim {
	char *name;
};

void claim_release(struct claim *claim);
#define auto_claim __attribute__((cleanup(claim_release)))

/* Waits for whoever has it. */
struct claim claim_take(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Holds nothing if another has it. */
struct claim claim_try(const char *name);
