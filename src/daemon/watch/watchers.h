/* The policies that act on VMs unasked. Each is a watcher of vm/job.h, and calls operations. */
#pragma once

#include "daemon/vm/job.h"

/* Hands the table of all watchers to jobs_init(). */
void watchers_init(void);

extern const struct watcher wake_watcher, idle_watcher, health_watcher, restart_watcher,
	space_watcher, own_watcher, guest_fork_watcher, folder_watcher;

/* Makes room for a daemon to start on a full store. */
void space_release_reserve(void);

/* Starts watching the store's free space. Call once the store has been recovered. */
int space_watch(struct error *err);

/* Fails with ENOSPC, saying how much must be freed, while VMs are kept paused for room. */
int space_check(struct error *err);

/* Whether the store could take `size` more bytes, and still be far from full. */
bool space_has_room(uint64_t size);
