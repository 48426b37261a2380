/*
 * Keeps the records and vmforkd's store in step. One thread ends expired leases. Another follows
 * the daemon's events, to notice dead pooled VMs and to remove strays. Neither waits for a removal.
 */
#pragma once

#include "sandbox/util/service.h"

int reconcile_start(struct error *err);

/* Returns the state of each of the store's VMs by its id, or NULL. Discards dead pooled VMs. */
json_t *reconcile_states(struct error *err);
