/* A daemon's own log: a JSON object a line, on stderr. */
#pragma once

#include "base/json.h"

/* Takes `fields`. */
void daemon_log_fields(const char *level, json_t *fields);

/* The same for a failure that no client is told of. */
void daemon_log_about(const char *id, const char *name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define daemon_log(...) daemon_log_about(NULL, NULL, __VA_ARGS__)
