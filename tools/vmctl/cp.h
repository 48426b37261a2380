/* Copies into or out of a VM, for cp and compose cp. */
#pragma once

#include "options.h"

extern const struct option cp_options[];

struct copy {
	const char *vm, *guest, *host;
	bool is_inward;
};

/* These return 0 or FAILED. The first cuts up the two operands. */
int copy_parse(struct copy *copy, char **operands);
int copy_run(const struct copy *copy);
