/* A daemon's own log: a JSON object a line, on stderr. */
#pragma once

#include "base/json.h"

/* Logs the object `fields`, and takes over the caller's reference to it. */
void daemon_log_fields(const char *level, json_t *fields);

/* Logs a failure that no client is told of. `id` and `name` are those of a VM, or NULL. */
void daemon_log_about(const char *id, const char *name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define daemon_log(...) daemon_log_about(NULL, NULL, __VA_ARGS__)
