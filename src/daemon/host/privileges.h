/* What a daemon that was started as root keeps of root's capabilities. */
#pragma once

#include "base/error.h"

/* Before there is a second thread. The programs that it starts cannot get the others back. */
int privileges_drop(struct error *err);
