/*
 * Serves wire/vmm_protocol.h, on an event loop of its own that keeps running while the VM is
 * paused.
 */
#pragma once

#include "vmm/remap.h"

enum control_stage {
	STAGE_EMPTY,
	STAGE_CREATED,
	STAGE_ATTACHED,
	STAGE_MAPPED,  /* ATTACHED, and with RAM. Computed, never stored in `stage`. */
	STAGE_STILL,   /* Booted or restored. */
	STAGE_RUNNING, /* STILL, and vmm->running. Computed, never stored in `stage`. */
};

struct control {
	struct vmm *vmm;
	struct watch loop;
	struct watch listener;
	struct remap remap;
	enum control_stage stage;

	/* The VM runs when it is neither paused nor frozen. */
	bool paused;
	uint64_t frozen_at;
	uint32_t consoles; /* How many consoles have been joined so far. */

	/*
	 * Each is a connection, or NULL. Closing `starter` ends the process, `tracker` the tracking
	 * of writes, `freezer` the freeze, and `holder` the holding of network traffic.
	 */
	struct client *starter;
	struct client *tracker;
	struct client *freezer;
	struct client *holder;
};

/* Takes ownership of the socket `first_client`. Adds control->loop to the devices' loop. */
int control_init(struct control *control, struct vmm *vmm, int first_client, struct error *err);

/*
 * Reports a fatal error to the daemon that is still starting this VMM, as the reply to the daemon's
 * current request.
 */
void control_tell_starter(const struct control *control, const char *reason);
