/* Signals as images and people name them: TERM, SIGTERM, 15 or SIGRTMIN+3. */
#pragma once

#include <signal.h>

#include "base/util.h"

/* Returns 0 if `name` is not a signal. */
static inline int signal_from_name(const char *name)
{
	int base = 0;

	name += strncasecmp(name, "SIG", 3) == 0 ? 3 : 0;
	for (int number = 1; number < SIGRTMIN; number++)
		if (sigabbrev_np(number) && strcasecmp(name, sigabbrev_np(number)) == 0)
			return number;
	if (strncasecmp(name, "RTMIN", 5) == 0 || strncasecmp(name, "RTMAX", 5) == 0) {
		base = strncasecmp(name, "RTMIN", 5) == 0 ? SIGRTMIN : SIGRTMAX;
		name += 5;
	}

	char *end;
	long offset = strtol(name, &end, 10);
	return !*end && offset > -base && offset <= SIGRTMAX - base ? base + (int)offset : 0;
}
