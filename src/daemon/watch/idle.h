/* Hibernates a VM that has been idle for its spec's timeout. docs/hibernation.md defines idle. */
#pragma once

#include "daemon/vm/vm.h"

/* For an acquired VM: has a thread watch it for as long as it is live and has a timeout. */
void idle_watch(struct vm *vm);
