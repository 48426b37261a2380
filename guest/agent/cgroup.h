/*
 * A control group for each command, so that it can be killed with all its descendants. They live
 * under /sys/fs/cgroup/vmfork, which enables no controllers and which systemd and dockerd ignore.
 */
#pragma once

#include "base/error.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

struct cgroup;

int cgroups_init(struct error *err);

/* Returns NULL on failure. */
struct cgroup *cgroup_new(struct error *err);
int cgroup_fd(const struct cgroup *cgroup);
void cgroup_kill(const struct cgroup *cgroup);
/* Gives the group up. It is removed once its last process has gone. */
void cgroup_release(struct cgroup *cgroup);

/* Stops PID 1 for good, which no signal can do. */
void cgroup_freeze_init(void);
