/* Passes a request to a sandbox's interpreter (model/interpreter.h). */
#pragma once

#include "sandbox/http/server.h"

/*
 * Replies with what the interpreter answers to `target`. `body` may be NULL, and its "env_vars" are
 * added to the lease's. If the sandbox has no interpreter, it fails with ENOENT unless it
 * `may_start` one.
 */
int python_pass(struct request *request, const char *target, json_t *body, bool may_start,
		struct error *err);
