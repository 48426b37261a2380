/*
 * Tells whether a command is waiting for input. The kernel announces that nowhere, so this looks at
 * the system call in which each of its threads sleeps.
 */
#pragma once

#include <stdbool.h>

/*
 * Whether `input`, either end of a pipe or a terminal's slave, holds nothing to read, and a thread
 * in the control group `cgroup` is blocked on it, in a read or in poll, select or epoll.
 */
bool reader_is_waiting(int cgroup, int input);
