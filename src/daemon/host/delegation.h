/*
 * Under systemd, a program may make cgroups only below a unit that has Delegate=yes. The daemon's
 * own unit will not do: VMs outlive it, it cannot start again while they are below it, and a daemon
 * that was started on demand has none. So each store gets a transient service, which only sleeps.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

bool delegation_is_needed(void);

/* Starts the service `name` unless it runs. Returns the path of its cgroup, or NULL on failure. */
const char *delegation_begin(const char *name, struct error *err);

/* Ends it, if it was begun. No VM may be left there. */
void delegation_end(void);
