/* The server of guest/python/interpreter.py, which runs Python in a sandbox. */
#pragma once

#include "sandbox/model/leases.h"

#define INTERPRETER_PORT 49999

extern const char interpreter_source[];

/* The command that starts it. An empty `program` is python3. */
json_t *interpreter_command(const char *program, const char *preamble);

/* For a sandbox whose template did not. It does no harm if the server runs. */
int interpreter_start(const struct lease *lease, struct error *err);
