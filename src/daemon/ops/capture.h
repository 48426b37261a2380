/*
 * The one way to copy a live VM at an instant, for a fork, a snapshot or a change of its RAM's
 * mode. RAM and disk are copied while the guest runs and its writes are logged; the logged parts
 * are then copied again, the last of them in a pause that also saves the machine's state. See
 * docs/architecture.md.
 */
#pragma once

#include "daemon/host/folder_copies.h"
#include "daemon/host/phases.h"
#include "daemon/ops/capture_ram.h"

struct capture {
	struct vm *vm; /* Acquired by the caller until capture_drop(), and live or hibernated. */
	int vmm;       /* A connection, or -1 if the VM is hibernated. */
	int state;     /* After capture_run(), the state file. */
	uint64_t pause_ns;

	struct ram_capture ram;
	bool is_paused;
	struct disk_fds sources; /* Of the disks that are being copied. */
	struct disk_fds targets;
	struct folder_copies folders;
	int folders_dir; /* The target, if the VM has folders; or -1. Not owned. */
	int hold;	 /* On their servers, during the pause. */
	int bitmap_fd;
	uint64_t *bitmaps;
};

#define NO_CAPTURE                                                                                 \
	((struct capture){ .vmm = -1,                                                              \
			   .state = -1,                                                            \
			   .ram = NO_RAM_CAPTURE,                                                  \
			   .sources = NO_DISK_FDS,                                                 \
			   .targets = NO_DISK_FDS,                                                 \
			   .folders_dir = -1,                                                      \
			   .hold = -1,                                                             \
			   .bitmap_fd = -1 })

/* Closing the connection also ends the tracking of writes, and thaws the VM if it is frozen. */
void capture_drop(struct capture *capture);
#define auto_capture __attribute__((cleanup(capture_drop)))

/*
 * Gives `target_dir` the VM's files but its RAM, with writable disks at their sizes and still
 * empty. For a change of mode, and for RAM_REST, there is no such directory.
 */
int capture_init(struct capture *capture, struct vm *vm, enum ram_goal goal, int target_dir,
		 struct error *err);

/* Has the capture also make the folders of its own that the clone at `to` needs. */
int capture_add_folders(struct capture *capture, const struct site *to, struct error *err);

int capture_run(struct capture *capture, struct phases *phases, struct error *err);

/* The two halves of capture_run(). Any `prefetch` is read into the page cache of a copy of RAM. */
int capture_ahead(struct capture *capture, const struct working_set *prefetch,
		  struct phases *phases, struct error *err);
int capture_finish(struct capture *capture, struct phases *phases, struct error *err);

/* capture_finish() in steps, for several VMs at once. Thaw each VM even if another has failed. */
int capture_catch_up(struct capture *capture, struct error *err);
int capture_freeze(struct capture *capture, struct error *err);
int capture_thaw(struct capture *capture, struct error *err);
int capture_conclude(struct capture *capture, struct error *err);
