/*
 * How much of something to make ahead of need, and when. A burst is as many needs as overlap, as in
 * a fan-out, and one that has been repeated is expected again. The caller does the locking.
 */
#pragma once

#include "base/thread.h"
#include "base/util.h"

/* For how long a burst is remembered. */
#define DEMAND_KEPT_NS (60 * NS_PER_S)

struct demand {
	uint32_t in_progress;
	uint32_t burst; /* The most that have been, since none were. */
	uint64_t last_at;
	struct peak {
		uint32_t size;
		uint64_t at;
	} largest, repeated;
};

void demand_begin(struct demand *demand);
void demand_end(struct demand *demand);

bool demand_is_recent(const struct demand *demand);

/* At least 1. */
uint32_t demand_forecast(const struct demand *demand);

/*
 * Waits a moment, and up to some seconds while no CPU is idle: whoever had the need wants them
 * more. It waits on `changed`, and stops early once `*is_over`.
 */
void demand_give_way(pthread_cond_t *changed, pthread_mutex_t *lock, const bool *is_over);
