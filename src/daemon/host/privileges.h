/* What a daemon that was started as root keeps of root's capabilities. */
#pragma once

#include "base/error.h"

/* Call before there is a second thread. Programs that the daemon runs cannot regain the rest. */
int privileges_drop(struct error *err);
