#include "devices/guest_log.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"
#include "wire/vmm_protocol.h"

#define KEPT_SIZE (8 * MIB)

void guest_log_open(struct guest_log *log, int fd, int times)
{
	off_t size = lseek(fd, 0, SEEK_END);
	*log = (struct guest_log){ .fd = fd, .times = times, .size = (uint64_t)MAX(size, 0) };
}

static void drop_old(int fd, uint64_t size_before, uint64_t size)
{
	uint64_t whole = size / MIB * MIB;
	if (whole > size_before && whole > KEPT_SIZE)
		(void)fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
				(off_t)(whole - KEPT_SIZE));
}

void guest_log_write(struct guest_log *log, const void *text, size_t size)
{
	/* The coarse clock makes at most a record for each of the host's ticks. */
	uint64_t tick = clock_ns(CLOCK_REALTIME_COARSE);
	struct log_time time = { log->size, clock_ns(CLOCK_REALTIME) };

	if (tick != log->last_time && write_full(log->times, &time, sizeof(time)) == 0) {
		uint64_t end = (uint64_t)lseek(log->times, 0, SEEK_CUR);
		drop_old(log->times, end - sizeof(time), end);
	}
	log->last_time = tick;
	if (write_full(log->fd, text, size) < 0)
		return;
	drop_old(log->fd, log->size, log->size + size);
	log->size += size;
}
