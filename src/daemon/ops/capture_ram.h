/* The part of a capture that depends on how the VM's RAM is kept, and on what is wanted of it. */
#pragma once

#include "daemon/host/phases.h"
#include "daemon/ops/launch.h"
#include "daemon/ram/frozen.h"
#include "daemon/vm/vm.h"

enum ram_goal {
	/* Leaves the VM's mode alone: a copy in the target directory if it is own, else frozen. */
	RAM_KEEP,
	/* Frozen in the VM's directory, from which the VM goes on borrowing. */
	RAM_FREEZE,
	/* The same, for so many VMs that flattening is quicker than mapping many runs in each. */
	RAM_FREEZE_FOR_MANY,
	/* A borrower goes on in a file of its own. */
	RAM_MAKE_OWN,
	/* Leaves all of it in the VM's own directory, for a VM that is paused and is to stay so. */
	RAM_REST,
};

struct ram_capture {
	const struct ram_way *way;
	struct vm *vm;
	int dir; /* The VM's. */
	int vmm; /* The capture's, or -1 for a VM that is hibernated. */
	uint64_t address;
	uint64_t pages;
	bool has_history; /* See struct vmm_reply. */

	/* For RAM_MAKE_OWN, the caller may set this to a nameless file that has `frozen`, flat. */
	int flattened;
	/*
	 * The caller may set this to a spawned launch that is to borrow the RAM. Its VMM then maps
	 * a new layer while that is being written, which takes about as long.
	 */
	struct launch *borrower;
	int source;
	int target;
	uint64_t *held; /* The pages of a new layer. */
	uint32_t layer;

	/* What a borrower had before. In the end, if is_frozen, the RAM of the instant. */
	struct frozen frozen;
	bool is_frozen;
};

#define NO_RAM_CAPTURE                                                                             \
	((struct ram_capture){                                                                     \
		.dir = -1, .flattened = -1, .source = -1, .target = -1, .frozen = NO_FROZEN })
void ram_capture_drop(struct ram_capture *ram);

/* Chooses the steps, and sends any VMM a VMM_TRACK, whose reply the caller must receive. */
int ram_capture_init(struct ram_capture *ram, struct vm *vm, int vmm, enum ram_goal goal,
		     int target_dir, struct error *err);

/* The bulk of the work, while the guest runs. */
int ram_capture_ahead(struct ram_capture *ram, const struct working_set *prefetch,
		      struct phases *phases, struct error *err);

/* Copies again the pages of `dirty`, to which it may add. */
int ram_capture_patch(struct ram_capture *ram, uint64_t *dirty, struct error *err);

/* In the pause, after the last patch: changes the mode of the VM's RAM, if that is due. */
int ram_capture_switch(struct ram_capture *ram, struct error *err);

/* After the pause: puts a borrower's new files in place. */
int ram_capture_finish(struct ram_capture *ram, struct error *err);
