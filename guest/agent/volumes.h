/*
 * Named volumes: directories of a second disk, which outlives the VM. That disk began as a copy of
 * the root, so a new volume is made by moving the image's own directory into place.
 */
#pragma once

#include "support.h"

#define VOLUMES_DIR RUN_DIR "/volumes"

/* Mounts those that an AGENT_BOOT request has. */
int volumes_mount(const struct frame *request, struct error *err);
