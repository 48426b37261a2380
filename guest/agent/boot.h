/* AGENT_BOOT: from the initramfs to a system that can run commands. */
#pragma once

#include "connection.h"

request_handler boot_handle, init_handle;
bool boot_done(void);
