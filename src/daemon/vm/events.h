/* What has happened to VMs lately, kept in the store so that a cursor outlives the daemon. */
#pragma once

#include "daemon/vm/vm.h"

/* Reads what earlier daemons have kept. */
int events_open(const struct store *store, struct error *err);

/* `type` is one of docs/socket.yaml's, and `snapshot` may be NULL. Not under daemon->lock. */
void events_add(const struct vm *vm, const char *type, const char *snapshot);

/* Adds the state of an acquired VM, unless that is what was last said of it. */
void events_note_state(struct vm *vm);
