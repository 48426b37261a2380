/* AGENT_SESSION and AGENT_ATTACH: execs that have names, and outlive their clients. */
#pragma once

#include "connection.h"

request_handler session_handle;
request_handler attach_handle;
