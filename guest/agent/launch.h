/*
 * Turns a new child into the command of an AGENT_EXEC request. Whatever reads the disk happens
 * here, so that a slow disk holds up this command and not the agent.
 */
#pragma once

#include "wire/frame.h"

/*
 * `stdio` become descriptors 0 to 2; -1 is /dev/null. If the command cannot run, this writes why
 * to `report` and exits with 125, 126 or 127.
 */
_Noreturn void launch(const struct frame *request, const int stdio[3], int report);
