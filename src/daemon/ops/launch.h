/*
 * The one way to start a VMM, for a boot, a fork, a restore, a rollback or a wake:
 *
 *     launch_init, [put files in launch->dir], launch_spawn, one of launch_*_ram,
 *     launch_boot or launch_restore, [make the guest ready], launch_record,
 *     [commit the directory], launch_hand_over.
 *
 * Until that last step the VM itself is untouched, but for the network that launch_spawn() gives it
 * if it has none, and launch_drop() leaves nothing else behind.
 */
#pragma once

#include "daemon/ram/primer.h"
#include "daemon/vm/vm.h"

struct launch {
	struct vm *vm; /* Acquired by the caller. */
	struct spec spec;
	struct staging staging;
	int dir; /* The staging directory, unless the caller puts the VM's own here. */
	int vmm;
	unsigned answers_due;  /* From the VMM. */
	struct primer *primer; /* What it has mapped already, or NULL. */
	struct vm_run run;
	bool is_clone;
};

#define NO_LAUNCH ((struct launch){ .staging = NO_STAGING, .dir = -1, .vmm = -1, .run = NEW_RUN })
void launch_drop(struct launch *launch);
#define auto_launch __attribute__((cleanup(launch_drop)))

/* In a new staging directory, or with `in_place` in the VM's own. */
int launch_init(struct launch *launch, struct vm *vm, const struct spec *spec, bool in_place,
		struct error *err);

/* Needs the disk files at their sizes. They can be filled while the VMM sets itself up. */
int launch_spawn(struct launch *launch, struct error *err);

/* The VM's RAM is the file that is in its directory. */
int launch_own_ram(struct launch *launch, struct error *err);

/* It is `frozen`, which is in its directory too. */
int launch_borrow_ram(struct launch *launch, const struct frozen *frozen, struct error *err);

/* It is `frozen`, which is another's: borrowed, or copied to a file of its own. */
int launch_frozen_ram(struct launch *launch, const struct frozen *frozen, enum ram_mode mode,
		      struct error *err);

/* It is new, and all zeros. */
int launch_empty_ram(struct launch *launch, enum ram_mode mode, struct error *err);

/* Reads `set` into the cold page cache of a copy. Borrowed RAM is as warm as its lender's. */
void launch_prefetch(const struct launch *launch, const struct working_set *set);

/* Boots the guest, and waits until it can exec. */
int launch_boot(struct launch *launch, struct error *err);

/* Hands PID 1 to the spec's init, if it has one. */
int launch_start_init(struct launch *launch, struct error *err);

/* Loads a state file, and leaves the VM paused. */
int launch_restore(struct launch *launch, int state, struct error *err);

/* Starts the main command, if there is one. With `stream`, attached; see agent_exec(). */
int launch_main_command(struct launch *launch, const json_t *options, int *stream, int *exit_status,
			struct error *err);

/* If `err` is about a guest that died or went silent, replaces it with why, and its last lines. */
int launch_explain(struct launch *launch, struct error *err);

/* Publishes its ports, writes vm.json, and lets the VMM outlive the daemon. */
int launch_record(struct launch *launch, struct error *err);

/* Makes it the VM's current run, and starts watching it. */
void launch_hand_over(struct launch *launch);
