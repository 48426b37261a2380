/* Counts for Prometheus, each of one tenant. They begin with the service. */
#pragma once

#include "sandbox/service.h"

enum metric {
	METRIC_REQUESTS,
	METRIC_CREATED,
	METRIC_CREATE_SECONDS,
	METRIC_EXPIRED,
	METRIC_BUILDS,
	METRIC_DISCARDED,
	/* These are counted when they are asked for. */
	METRIC_LEASES,
	METRIC_POOL_RUNNING,
	METRIC_POOL_PAUSED,
	METRIC_POOL_WANTED,
	METRICS
};

/* `label` is the value of the metric's other label. Neither needs any escape. */
void metrics_add(enum metric metric, const char *tenant, const char *label, double amount);
