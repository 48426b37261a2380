/*
 * The one way to copy a live VM at an instant, for a fork or a snapshot. RAM and disk are cloned
 * while the guest runs and its writes are logged; the logged parts are then copied again, the last
 * of them in a pause that also saves the machine's state. See docs/design.md.
 */
#pragma once

#include "daemon/phases.h"
#include "daemon/vm.h"

struct capture_file {
	int source;
	int target;
	uint64_t size;
	uint64_t unit;	       /* Of its dirty bitmap, */
	const uint64_t *dirty; /* which is part of capture->bitmaps. */
};

struct capture {
	struct vm *vm; /* Acquired by the caller, and live. */
	int vmm;
	int state; /* After capture_run(), the state file, in memory. */
	uint64_t pause_ns;

	struct capture_file ram;
	struct capture_file disk;
	int bitmap_fd;
	uint64_t *bitmaps;
};

#define NO_CAPTURE_FILE                                                                            \
	{                                                                                          \
		.source = -1, .target = -1                                                         \
	}
#define NO_CAPTURE                                                                                 \
	((struct capture){ .vmm = -1,                                                              \
			   .state = -1,                                                            \
			   .ram = NO_CAPTURE_FILE,                                                 \
			   .disk = NO_CAPTURE_FILE,                                                \
			   .bitmap_fd = -1 })

/* Also ends the logging, which takes the VMM a while: best left until the children run. */
void capture_drop(struct capture *capture);
#define auto_capture __attribute__((cleanup(capture_drop)))

/* Gives `target_dir` the VM's files, with RAM and disk at their sizes but still empty. */
int capture_init(struct capture *capture, struct vm *vm, int target_dir, struct error *err);

/* Fills them. `prefetch`, unless NULL, is read into the copy's page cache on the way. */
int capture_run(struct capture *capture, const struct working_set *prefetch, struct phases *phases,
		struct error *err);

/* Gives `target_dir` copies of the files of a VM that is not running, or of a snapshot. */
int capture_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err);
