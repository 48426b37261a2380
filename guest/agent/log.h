/* The VM's log, on the host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void log_open(void);

/* Callers wait while the log is full, to keep its queue bounded. */
bool log_full(void);
void log_write(const void *bytes, size_t size);

/* One line from the agent itself. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
