/* The part of event subscriptions that the store's handle needs. */
#pragma once

#include "lib/api.h"

/* The next time at which vmfork_events_next() has work that no descriptor will announce. */
uint64_t events_deadline(const struct vmfork_store *store);

/* Detaches the subscriptions from a store that is closing. They then fail with ECANCELED. */
void events_orphan(struct vmfork_store *store);
