/*
 * What the daemon does about a store that fills: it pauses the VMs that write there, gives up a
 * reserve so that they can be removed, and resumes them when there is room. See docs/store.md.
 */
#pragma once

#include "daemon/host/daemon.h"

/* Makes room for a daemon to start on a full store. */
void space_release_reserve(const struct store *store);

/* Once the store has been recovered. */
int space_watch(struct daemon *daemon, struct error *err);

/* Fails with ENOSPC, saying how much must be freed, while VMs are kept paused. */
int space_check(struct daemon *daemon, struct error *err);
