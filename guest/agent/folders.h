/*
 * Shared folders. Each is a FUSE mount, whose client (folder/) is a process of its own. That has
 * all of the mount's state, which so forks and hibernates with the guest.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "connection.h"
#include "support.h"

/* Starts those that an AGENT_BOOT request has. None may be touched until the host has connected. */
int folders_start(const struct frame *request, struct error *err);

request_handler folders_handle_renewal;

/* Where one is mounted, for writing. */
struct mount_path folder_path(uint64_t index);

/* Clients are no part of the guest's work, so a shutdown does not wait for them. */
bool folders_have_process(pid_t pid);

/* Returns once the host has all that was written and closed. */
void folders_flush(void);
