/* The pulls that are under way, of images and snapshots, for clients that show progress. */
#pragma once

#include <sys/queue.h>

#include "base/json.h"
#include "store/store.h"

struct pull {
	const char *name; /* The rest starts zeroed. */
	const char *phase;
	char dir[17]; /* In tmp/. Its size measures the phase's progress. */
	LIST_ENTRY(pull) link;
};

void pull_begin_phase(struct pull *pull, const char *phase, const struct staging *dir);
void pull_end(struct pull *pull);
#define auto_pull __attribute__((cleanup(pull_end)))

/* As docs/socket.yaml describes them. */
json_t *pulls_describe(void);
