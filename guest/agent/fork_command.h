/*
 * The guest's vmfork command, which is the agent's program under another name. On FORK_SOCKET it
 * sends AGENT_FORK_WANTED with a u32 count, and gets AGENT_ERROR, or AGENT_OK with a u32 index.
 */
#pragma once

#define FORK_COMMAND "vmfork"
#define FORK_SOCKET "fork.sock" /* In RUN_DIR. */

/* Returns the exit status. */
int fork_command(int argc, char **argv);
