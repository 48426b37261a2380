/* AGENT_CLONED and AGENT_WOKEN: what a guest needs first after its state has been loaded. */
#pragma once

#include "connection.h"

request_handler cloned_handle;
request_handler woken_handle;
