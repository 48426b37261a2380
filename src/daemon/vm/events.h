/* What has happened to VMs lately, kept in the store so that a cursor outlives the daemon. */
#pragma once

#include "daemon/vm/vm.h"

/* Reads what earlier daemons have kept. */
int events_open(const struct store *store, struct error *err);

/* `type` is one of docs/socket.yaml's. `snapshot` may be NULL, and `exit_code` -1. */
void events_add(const struct vm *vm, const char *type, const char *snapshot, int exit_code);

/* The result of the method `events`. A cursor of 0 is now. Waits if there is no event yet. */
json_t *events_after(uint64_t cursor, struct wait wait);
