/* Runs a system program, such as mke2fs or skopeo, with a client's rights, and waits for it. */
#pragma once

#include "base/spawn.h"

struct tool {
	const char *const *argv;

	/* The rest may be left zero. */
	const char *const *env;
	const int *fds; /* The tool's descriptors 3, 4, ... */
	size_t fd_count;
	/* The tool's standard output. By default it is merged with the errors. */
	const int *output;
	/*
	 * A socket or a pipe. If it hangs up (POLLHUP), the tool is killed and tool_run() fails
	 * with ECONNRESET.
	 */
	const int *client;
	uint64_t max_file_size;
	int worst_status;
};

/*
 * If the tool's exit status is above `worst_status`, fails with the last line of its errors. A
 * cancellation (base/cancel.h) kills the tool.
 */
int tool_run(const struct peer *peer, const struct tool *tool, struct error *err);
