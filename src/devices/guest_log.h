/*
 * The file that takes the guest's console and its main command's output. Only the last 8 MiB or so
 * are kept: older text becomes a hole, so that a reader's offset stays valid.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct guest_log {
	int fd, times;
	uint64_t size, last_time;
};

/* Takes both descriptors, which are open for appending. `times` gets struct log_time. */
void guest_log_open(struct guest_log *log, int fd, int times);

/* Text that cannot be written is dropped: a full store must not stop the guest's console. */
void guest_log_write(struct guest_log *log, const void *text, size_t size);
