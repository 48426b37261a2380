/*
 * The part of the jail that a VMM is born into: its user, its namespaces, its cgroup and its lack
 * of rights. The VMM adds the filter of vmm/filter.h itself. docs/security.md has the reasons.
 */
#pragma once

#include "base/process.h"

/* Starts the static `program` as `name`, with `socket` as VMM_START_FD and no environment. */
int jail_spawn(struct process *process, int program, const char *name, int socket,
	       struct error *err);

/* Calls process_reap(), and removes the VMM's cgroup. */
int jail_reap(struct process *process);

/* Kills the VMM, if there is one, and reaps it. */
void jail_end(struct process *process);

/* Fails, naming them, if this host or this user cannot give a VMM some parts of the jail. */
int jail_check(struct error *err);
