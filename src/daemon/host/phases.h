/* Where the time of a call went. */
#pragma once

#include "base/json.h"
#include "base/util.h"

struct phases {
	uint64_t start;
	uint64_t last;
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

/* Adds `total_ms` and `phases` to a result. */
static inline void phases_report(const struct phases *phases, json_t *result)
{
	json_t *object = json_object();
	for (size_t i = 0; i < phases->count; i++)
		json_object_set_new(object, phases->list[i].name,
				    json_milliseconds(phases->list[i].ns));
	json_object_set_new(result, "total_ms", json_milliseconds(now_ns() - phases->start));
	json_object_set_new(result, "phases", object);
}
