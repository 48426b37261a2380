#include "devices/guest_log.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"

#define KEPT_SIZE (8 * MIB)

void guest_log_open(struct guest_log *log, int fd)
{
	off_t size = lseek(fd, 0, SEEK_END);
	*log = (struct guest_log){ .fd = fd, .size = (uint64_t)MAX(size, 0) };
}

void guest_log_write(struct guest_log *log, const void *text, size_t size)
{
	if (write_full(log->fd, text, size) < 0)
		return;

	uint64_t whole_before = log->size / MIB * MIB;
	log->size += size;
	uint64_t whole = log->size / MIB * MIB;
	if (whole > whole_before && whole > KEPT_SIZE)
		(void)fallocate(log->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
				(off_t)(whole - KEPT_SIZE));
}
