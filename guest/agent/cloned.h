/* AGENT_CLONED: makes a copy of a VM into a VM of its own. A fork waits for this. */
#pragma once

#include "connection.h"

request_handler cloned_handle;
