/*
 * The steps of a fork, in this order. The parent is captured once, into its first child, and the
 * others copy from that. Several forks that take each step together are of one instant.
 */
#pragma once

#include "daemon/api/call.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/launch.h"

struct child {
	struct launch launch;
	int identity_stream;
};

struct fork {
	struct vm *parent; /* Acquired by the caller. If it has ended, so have its children. */
	struct spec spec;  /* The children's, as is the mode. */
	enum ram_mode mode;
	struct working_set working_set;
	struct capture capture;
	struct phases phases;
	size_t count;
	struct vm **vms;
	struct child *children;
};

/* Takes the call's `count`, `ram` and what it says of the network. */
struct fork fork_new(const struct call *call, struct vm *parent);
void fork_drop(struct fork *fork);

/* `name` may be NULL. With a `stack`, the one child takes its parent's place in that. */
int fork_reserve(struct fork *fork, struct call *call, const char *name, const char *stack,
		 struct error *err);

/* All of the capture that can be done while the parent runs. capture.h has the rest. */
int fork_capture_ahead(struct fork *fork, struct error *err);

/* Leaves the children paused. */
int fork_restore(struct fork *fork, struct error *err);

/* These two take `count` forks. The first is optional, and the second is all or nothing. */
int forks_run(struct fork *forks, size_t count, struct error *err);
int forks_commit(struct fork *forks, size_t count, struct error *err);
