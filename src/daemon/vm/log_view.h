/* Reads a VM's log from a chosen place on, with or without the time of each line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define FILE_LOG_TIMES "log-times"

struct log_view {
	int log;
	int times; /* Or -1. Text that has no time is as of 1970. */
	bool shows_times;

	off_t offset;
	bool is_in_line;
};

/* Each only moves `offset` on. `since_ns` is a wall-clock time. */
void log_view_skip_to_tail(struct log_view *view, uint64_t lines);
void log_view_skip_to_time(struct log_view *view, uint64_t since_ns);

/* Sends what there is now. Returns false if the client has gone. */
bool log_view_send(struct log_view *view, int socket);
