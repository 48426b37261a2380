/* Keeps the records and the store in step: ends leases, notices dead VMs, and removes strays. */
#pragma once

#include "sandbox/service.h"

int reconcile_start(struct error *err);

/* Returns the state of each of the store's VMs by its id, and holds the pools to that. */
json_t *reconcile_states(struct error *err);
