/* AGENT_PUT and AGENT_GET. A copy blocks on the disk and the host, so it runs in a child. */
#pragma once

#include "errand.h"

errand_fn copy_run;
