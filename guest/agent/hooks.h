/* Runs the executables in /etc/vmfork/on-fork.d, one after another. */
#pragma once

#include "wire/frame.h"

/*
 * Calls `done`, perhaps at once, when all have run for this AGENT_CLONED request. A new call
 * supersedes an unfinished one: the hook that is running ends first, and then all run afresh.
 */
void hooks_run(const struct frame *request, void (*done)(void));
