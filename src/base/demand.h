/*
 * How much of something to make ahead of need, and when. Needs come in bursts, such as a fan-out,
 * and one that has been repeated is expected again. The caller does the locking.
 */
#pragma once

#include "base/util.h"

/* What was made for a burst is given up this long after the last need. */
#define DEMAND_KEPT_NS (30 * NS_PER_S)

struct demand {
	uint32_t burst;
	uint32_t previous;
	uint64_t last_at;
};

void demand_note(struct demand *demand);
bool demand_is_recent(const struct demand *demand);

/* At least `usual`. */
uint32_t demand_forecast(const struct demand *demand, uint32_t usual);

/* Waits a moment, and longer while no CPU is idle: whoever had the need wants them more. */
void demand_give_way(void);
