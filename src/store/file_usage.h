/* How much of the store a file takes, and how much of that other files share. */
#pragma once

#include <stdint.h>

struct file_usage {
	uint64_t private;
	uint64_t shared; /* By hard link or by reflink. */
};

/* Zero for anything but a regular file. */
struct file_usage file_usage(int dir, const char *name);

/* The total space that the files below a directory take. */
uint64_t tree_usage(int dir);
