/* What the host asks about the guest as a whole: its files, its processes, and a still root disk.
 */
#pragma once

#include "errand.h"

errand_fn survey_files, survey_processes, survey_freeze;

/* Takes the times of struct agent_fork_times, and keeps them on the root disk. */
void survey_note_fork(uint64_t before_ns, uint64_t after_ns);
