/* Ends every process, flushes the disk and powers off, with the loop running throughout. */
#pragma once

#include "connection.h"

#define SHUTDOWN_DEFAULT_GRACE_MS 10000

request_handler shutdown_handle;

/* Processes are killed after `grace_ms`. Once begun, another call changes nothing. */
void shutdown_begin(uint64_t grace_ms);

/* Another init is ending every process and will power off: the agent has its say, and exits. */
void shutdown_follow_init(void);

bool shutdown_begun(void);

/* Call after every step of the loop. Begins the shutdown once the main command is over. */
void shutdown_advance(void);
