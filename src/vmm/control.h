/* Serves wire/vmm_protocol.h, on a loop of its own that keeps turning while the VM is paused. */
#pragma once

#include "vmm/remap.h"

enum control_stage {
	STAGE_EMPTY,
	STAGE_CREATED,
	STAGE_ATTACHED,
	STAGE_MAPPED,  /* The same, once it has RAM; never stored. */
	STAGE_STILL,   /* Booted or restored. */
	STAGE_RUNNING, /* The same, while vmm->running; never stored. */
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
	uint32_t consoles; /* How many have been joined. */

	/* The connections whose closing ends the process, the tracking, the freeze and the holding
	 * of traffic; or NULL. */
	struct client *starter;
	struct client *tracker;
	struct client *freezer;
	struct client *holder;
};

/* Takes `first_client`. Adds control->loop to the devices' loop. */
int control_init(struct control *control, struct vmm *vmm, int first_client, struct error *err);

/* The last words of a VMM that is still being started, as the answer to what the daemon awaits. */
void control_tell_starter(const struct control *control, const char *reason);
