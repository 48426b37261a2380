/*
 * Brings others' changes to the guest's inotify. FUSE has no way to raise an event, so a second
 * process acts each change out on the mount, and the client lets its calls succeed with no effect.
 */
#pragma once

#include "client.h"

/* Starts that process. `mount` is where the folder is mounted for writing. */
void replay_start(const char *mount);

/* Never waits: past a backlog, events are lost. `node` is that of the entry, or NULL. */
void replay_add(const struct folder_message *notice, const struct node *parent, const char *name,
		const struct node *node);

/* What handles a call that is part of the act, or NULL for any other. */
call_fn *replay_handler(const struct call *call);
