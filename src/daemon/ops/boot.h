/* Boots a VM's kernel on the disks that it has. */
#pragma once

#include "daemon/ops/launch.h"

int boot_afresh(struct launch *launch, enum ram_mode mode, struct error *err);
