/*
 * The steps of a fork, in this order. The parent is captured once, into its first child, and the
 * others copy from that. Several forks that take each step together are of one instant.
 */
#pragma once

#include "daemon/ops/capture.h"
#include "daemon/ops/launch.h"
#include "daemon/ops/ops.h"

struct child {
	struct launch launch; /* Its `vm` is acquired. */
	int identity_stream;
};

struct fork {
	const struct fork_options *options;
	struct vm *parent;	   /* The caller's reference. Acquired until fork_leave_parent(). */
	enum vm_state child_state; /* If the parent has ended, so have its children. */
	struct spec spec;	   /* The children's, as is the mode. */
	const json_t *all_mounts;  /* Of the parent's stack, if that is forked whole. */
	int pending;		   /* Then has the new stack's volumes. Not owned. */
	struct remounts remounts;
	enum ram_mode mode;
	bool becomes_own; /* With borrowed children: both they and the parent. */
	struct spare_source source;
	struct working_set working_set;
	struct capture capture;
	struct phases phases;
	size_t count;
	struct child *children;

	/* What is left of the capture after fork_leave_parent(). */
	int state;
	struct frozen frozen; /* Not open if the first child has a copy of the parent's RAM. */
};

struct fork fork_new(struct vm *parent, const struct fork_options *options);
void fork_drop(struct fork *fork);

/* `name` may be NULL. With a `stack`, the one child takes its parent's place in that. */
int fork_reserve(struct fork *fork, const char *name, const char *stack, struct error *err);

/* All of the capture that can be done while the parent runs. capture.h has the rest. */
int fork_capture_ahead(struct fork *fork, struct error *err);

/* Takes what the children need of the capture, after which the parent may be released. */
int fork_leave_parent(struct fork *fork, struct error *err);

/* Leaves the children paused. */
int fork_restore(struct fork *fork, struct error *err);

/* Runs the children of `count` forks, commits all of them or none, and adds their ids to `ids`. */
int forks_finish(struct fork *forks, size_t count, json_t *ids, struct error *err);
