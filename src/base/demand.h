/*
 * Predicts how many of a resource, such as spare VMMs, to prepare ahead of the requests for them. A
 * burst is a set of requests that overlap in time, as in a fan-out. A burst size that has occurred
 * twice is expected again. The caller does the locking.
 */
#pragma once

#include "base/thread.h"
#include "base/util.h"

/* For how long a burst is remembered. */
#define DEMAND_KEPT_NS (60 * NS_PER_S)

struct demand {
	uint32_t in_progress;
	uint32_t burst; /* The highest `in_progress` since it was last 0. */
	uint64_t last_at;
	struct peak {
		uint32_t size;
		uint64_t at;
	} largest, repeated;
};

/* Call these at the start and at the end of each request. */
void demand_begin(struct demand *demand);
void demand_end(struct demand *demand);

/* Whether a request has begun or ended within DEMAND_KEPT_NS. */
bool demand_is_recent(const struct demand *demand);

/* The expected size of the next burst: at least 1. */
uint32_t demand_forecast(const struct demand *demand);

/*
 * Delays background work, so that the request that has just been served gets the CPUs first. Waits
 * a few milliseconds, and then up to some seconds for as long as no CPU is idle. The caller holds
 * `lock`. The wait is on the condition `changed`, and ends early once `*is_over` is true.
 */
void demand_give_way(pthread_cond_t *changed, pthread_mutex_t *lock, const bool *is_over);
