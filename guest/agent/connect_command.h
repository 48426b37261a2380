/* AGENT_CONNECT_COMMAND, which is the agent's program under another name. */
#pragma once

/* Returns the exit status. */
int connect_command(int argc, char **argv);
