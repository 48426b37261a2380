/* AGENT_PUT and AGENT_GET. A copy blocks on the disk and the host, so it runs in a child. */
#pragma once

#include "connection.h"

request_handler copy_handle;
