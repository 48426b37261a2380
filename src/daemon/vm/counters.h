/* Counts and times of what this daemon has done, for the method `metrics`. */
#pragma once

#include "daemon/host/phases.h"

/* Every string that these take must be a literal. */
void counters_add_call(const char *method, uint64_t ns, bool failed);
void counters_add_phases(const char *operation, const struct phases *phases);

/* In Prometheus's text format. `out` must not block. */
void counters_print(FILE *out);
