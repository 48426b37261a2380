/* AGENT_EXEC: ties a command and its streams to a client. */
#pragma once

#include "connection.h"

request_handler exec_handle;

/* Sends SIGHUP to the commands on terminals but the main one: shells there ignore SIGTERM. */
void execs_hang_up(void);

/* The main command's exit status, or -1 if it has none. */
int exec_main_status(void);
