/*
 * The one way to start a VMM, for a boot, a fork, a restore, a rollback or a wake:
 *
 *     launch_init, [put files in launch->dir], launch_spawn, one of launch_*_ram,
 *     launch_boot or launch_restore, [make the guest ready], launch_record,
 *     [commit the directory], launch_hand_over, vm_transition.
 *
 * Until the hand-over the VM keeps its spec and its run, and gains at most a network. Whatever
 * else the launch has made, launch_drop() removes.
 */
#pragma once

#include "daemon/host/folders.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/agent_client.h"

/* See remount.h. */
struct remounts {
	bool has_any;
	size_t inherited; /* How many of the spec's mounts the guest has. */
};

struct launch {
	struct vm *vm; /* Acquired by the caller. */
	struct spec spec;
	struct staging staging;
	int dir; /* The staging directory, or the VM's own. */
	int vmm;
	unsigned answers_due;	    /* From the VMM. */
	struct spare_source source; /* The caller may set it, for a clone. */
	struct premap *premap;	    /* What the VMM has mapped already, or NULL. */
	struct vm_run run;
	enum vm_state recorded; /* By launch_record(). */
	bool is_clone;
	struct remounts remounts; /* The caller may set it, for a clone. */
	bool has_new_root;	  /* The caller sets these three. Its root disk has never booted. */
	int pending;		  /* As in struct site. Not owned. */
	const struct site
		*visited; /* Another VM's folders, to be read instead of its own; or NULL. */
};

#define NO_LAUNCH                                                                                  \
	((struct launch){                                                                          \
		.staging = NO_STAGING, .dir = -1, .vmm = -1, .pending = -1, .run = NEW_RUN })
void launch_drop(struct launch *launch);
#define auto_launch __attribute__((cleanup(launch_drop)))

/* In a new staging directory, or with `in_place` in the VM's own. */
int launch_init(struct launch *launch, struct vm *vm, const struct spec *spec, bool in_place,
		struct error *err);

struct site launch_site(const struct launch *launch);

/* Gets a VMM, and gives the VM its network while that starts. */
int launch_connect(struct launch *launch, struct error *err);

/*
 * May follow that, for a borrower of a snapshot. Faults in the pages that its clones are known to
 * touch, unless a spare has. That is several times quicker than the guest's own faults.
 */
int launch_prefault(struct launch *launch, int snapshot, struct error *err);

/* Connects unless that is done. Needs the disk files at their sizes; they can be filled later. */
int launch_spawn(struct launch *launch, struct error *err);

/* Maps the file of RAM in `launch->dir` as the VM's own. */
int launch_own_ram(struct launch *launch, struct error *err);

/* Maps `frozen` copy-on-write. Its files must already be linked into `launch->dir`. */
int launch_borrow_ram(struct launch *launch, const struct frozen *frozen, struct error *err);

/* Maps RAM whose top layer is unfinished. launch_borrow_ram() must follow, and maps the rest. */
int launch_borrow_draft(struct launch *launch, struct draft_layer draft, struct error *err);

/* Links or copies `frozen`, as `mode` says, from another directory, and maps it. */
int launch_frozen_ram(struct launch *launch, const struct frozen *frozen, enum ram_mode mode,
		      struct error *err);

/* Makes RAM that is all zeros, and maps it. */
int launch_empty_ram(struct launch *launch, enum ram_mode mode, struct error *err);

/* Reads `set` into the cold page cache of a copy. Borrowed RAM is as warm as its lender's. */
void launch_prefetch(const struct launch *launch, const struct working_set *set);

/* Boots the guest, and waits until it can exec. */
int launch_boot(struct launch *launch, struct error *err);

/* Hands PID 1 to the spec's init, if it has one. */
int launch_start_init(struct launch *launch, struct error *err);

/* Loads a state file, and leaves the VM paused. */
int launch_restore(struct launch *launch, int state, struct error *err);

/* Starts the main command, if there is one. Sets *stream, unless `options.detach`. */
int launch_main_command(struct launch *launch, struct exec_options options, int *stream,
			int *exit_status, struct error *err);

/* If `err` is about a guest that died or went silent, replaces it with why, and its last lines. */
int launch_explain(struct launch *launch, struct error *err);

/* Publishes the ports, writes vm.json with `state`, and lets the VMM outlive the daemon. */
int launch_record(struct launch *launch, enum vm_state state, struct error *err);

/* Gives the VM the launch's spec and run. The caller must reap the VM's previous VMM, if any. */
void launch_hand_over(struct launch *launch);

/* In the background, gives `vm`, and `parent` unless NULL, what `run` touches within `delay_ms`. */
void launch_learn_working_set(struct vm *vm, struct vm *parent, const struct vm_run *run,
			      int delay_ms);

/* A VMM's sockets close a moment before it exits. Waits that long, and returns whether it did. */
bool launch_await_exit(const struct process *vmm);

/* Reaps the VMM of `run`, and fills in how it ended. Returns VM_STOPPED or VM_FAILED. */
enum vm_state launch_read_exit(struct vm_run *run, int dir);
