/* Where the time of an operation went. */
#pragma once

#include "base/json.h"
#include "base/util.h"

struct phases {
	uint64_t start;
	uint64_t last;
	uint64_t pause_ns; /* For how long it kept a guest paused, or 0. */
	size_t count;
	struct {
		const char *name;
		uint64_t ns;
	} list[16];
};

static inline struct phases phases_start(void)
{
	uint64_t now = now_ns();
	return (struct phases){ .start = now, .last = now };
}

/* Names the time since the previous phase ended. */
static inline void phase_end(struct phases *phases, const char *name)
{
	uint64_t now = now_ns();
	if (phases->count < ARRAY_SIZE(phases->list)) {
		phases->list[phases->count].name = name;
		phases->list[phases->count++].ns = now - phases->last;
	}
	phases->last = now;
}

static inline json_t *json_milliseconds(uint64_t ns)
{
	uint64_t microseconds = ns / 1000;
	return json_real((double)microseconds / 1000);
}
