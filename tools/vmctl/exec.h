/* Runs a command in a VM, joined to vmctl's streams. */
#pragma once

#include "process.h"

struct exec_args {
	struct process_args process;
	uint64_t timeout_ms;
	const char *session;
	bool pass_eof;
};

/* `operands` is the command, perhaps after a "--". Returns its exit status, or FAILED. */
int exec_in(const char *vm, char **operands, const struct exec_args *args);
