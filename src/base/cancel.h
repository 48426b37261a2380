/* Lets long work, in any module, notice that it is no longer wanted. */
#pragma once

#include "base/error.h"

/* A descriptor that hangs up when the calling thread's work is cancelled, or -1. */
extern __thread int cancel_fd;

/* Fails with ECANCELED once `cancel_fd` has hung up. */
int cancel_check(struct error *err);
