/* The limits that run, fork and update share. */
#pragma once

#include "options.h"

/* clang-format off */
#define LIMIT_OPTIONS(request) \
	{ "cpu-quota", 0, "USEC", "Host CPU time in each 100 ms", \
	  .count = &(request).cpu_quota, .zero_lifts = true }, \
	{ "host-memory", 0, "SIZE", "Host memory, with its page cache", \
	  .size = &(request).host_memory, .zero_lifts = true }, \
	{ "io-bps", 0, "SIZE", "Bytes a second from the store, and to it", \
	  .size = &(request).io_bps, .zero_lifts = true }, \
	{ "io-iops", 0, "N", "Reads a second, and writes", \
	  .count = &(request).io_iops, .zero_lifts = true }
/* clang-format on */
