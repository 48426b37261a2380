/* What a store must know of the subscriptions to its events. */
#pragma once

#include "lib/api.h"

/* When vmfork_events_next() next has work, though no descriptor will say so. */
uint64_t events_deadline(const struct vmfork_store *store);

/* For a store that is closing. */
void events_orphan(struct vmfork_store *store);
