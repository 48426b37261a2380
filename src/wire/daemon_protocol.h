/* What vmforkd and its clients agree on. The methods and the errors are in docs/socket.yaml. */
#pragma once

#include <errno.h>

#include "wire/socket_tables.h"

/* In the store's directory. */
#define DAEMON_SOCKET "vmforkd.sock"
#define DAEMON_LOG "vmforkd.log"

#define DAEMON_MAX_REQUEST (4U << 20)

/* A row of RPC_ERRORS. When translating a code in either direction, the first match wins. */
struct rpc_error {
	int rpc_code;
	int errno_code;
};
