/*
 * Metrics for Prometheus. Each sample is one tenant's, and counters start at zero with the service.
 * `name` is in metrics.c's table, and `label` is the value of that metric's second label.
 */
#pragma once

#include "sandbox/util/service.h"

void metrics_count(const char *name, const char *tenant, const char *label, double amount);

/* Returns a set of samples that has the counters, to which metrics_add() can add the gauges. */
json_t *metrics_copy(void);
void metrics_add(json_t *samples, const char *name, const char *tenant, const char *label,
		 double amount);

/* Writes the samples of `tenant`, or all of them if that is NULL. */
void metrics_write(FILE *out, json_t *samples, const char *tenant);
