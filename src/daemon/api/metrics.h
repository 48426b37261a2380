/* Counts and times of what this daemon has done, for the method `metrics`. */
#pragma once

#include "daemon/host/phases.h"

/* Every string that these take must be a literal. */
void metrics_count_call(const char *method, uint64_t ns, bool failed);
void metrics_count_phases(const char *operation, const struct phases *phases);
void metrics_count_pause(const char *operation, uint64_t ns);
