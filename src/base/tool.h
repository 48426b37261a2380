/* Runs one of the system's programs to its end, with a client's rights. */
#pragma once

#include "base/spawn.h"

struct tool {
	const char *const *argv;

	/* The rest may be left zero. */
	const char *const *env;
	const int *fds; /* Its descriptors 3, 4, ... */
	size_t fd_count;
	const int *output; /* Its standard output, which otherwise goes with its errors. */
	const int *client; /* A socket. If that hangs up the tool is killed: ECONNRESET. */
	uint64_t max_file_size;
	int worst_status;
};

/* Fails with its last line of errors if its exit status is above `worst_status`. */
int tool_run(const struct peer *peer, const struct tool *tool, struct error *err);
