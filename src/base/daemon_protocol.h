/* What vmforkd and its clients agree on besides the methods, which docs/socket.md describes. */
#pragma once

#include <errno.h>

#define VMFORK_API_VERSION 1

/* In the store's directory. */
#define DAEMON_SOCKET "vmforkd.sock"
#define DAEMON_LOG "vmforkd.log"

#define DAEMON_MAX_REQUEST (4U << 20)

#define RPC_PARSE_ERROR (-32700)
#define RPC_INVALID_REQUEST (-32600)
#define RPC_NO_SUCH_METHOD (-32601)
#define RPC_OTHER_FAILURE 100

/* The stable error codes, and the errno that each is on either side. The first match wins. */
#define RPC_ERRORS                                                                                 \
	{ -32602, EINVAL }, { -32602, E2BIG }, { 1, ENOENT }, { 2, EEXIST }, { 3, EBUSY },         \
		{ 4, EBADMSG }, { 5, ENOTSUP }, { 6, ENOSPC }, { 6, EDQUOT }, { 7, EACCES },       \
		{ 7, EPERM }, { 8, ETIMEDOUT }, { 9, ENOEXEC }, { 10, EHOSTDOWN }, { 11, ENOMEM }, \
		{ 12, EADDRINUSE }, { 13, EADDRNOTAVAIL },

struct rpc_error {
	int rpc_code;
	int errno_code;
};
