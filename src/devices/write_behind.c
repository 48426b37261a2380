#include "devices/write_behind.h"

#include "base/util.h"

#define START_AT MIB
#define FULL_AT (4 * MIB)
/* What a small write costs the disk, which has to seek for it. */
#define LEAST_WRITE (16 * KIB)

bool write_behind_is_full(const struct write_behind *behind)
{
	return behind->is_on && behind->in_flight + behind->dirty >= FULL_AT;
}

void write_behind_started(struct write_behind *behind, enum disk_op op, uint64_t size)
{
	if (op == DISK_WRITE) {
		behind->in_flight += MAX(size, LEAST_WRITE);
	} else if (op == DISK_FLUSH) {
		behind->flushes++;
		behind->dirty = 0;
	}
}

void write_behind_completed(struct write_behind *behind, enum disk_op op, uint64_t size)
{
	if (op == DISK_WRITE) {
		behind->in_flight -= MAX(size, LEAST_WRITE);
		behind->dirty += MAX(size, LEAST_WRITE);
	} else if (op == DISK_FLUSH) {
		behind->flushes--;
	}
}

/*
 * The kernel reports a lost write once, to whichever call next waits for the file. So a
 * write-back's failure is kept for the guest's next flush, and a flush that overtakes a write-back
 * is repeated.
 */
struct disk_request *write_behind_reap(struct write_behind *behind, struct disk_io *io, bool wait)
{
	for (struct disk_request *request; (request = disk_io_reap(io, wait));) {
		if (request->op == DISK_WRITE_BACK) {
			behind->is_writing = false;
			behind->has_failed |= request->result < 0;
		} else if (request->op != DISK_FLUSH) {
			return request;
		} else if (behind->is_writing && request->result == 0) {
			disk_io_queue(io, request);
			disk_io_submit(io);
		} else {
			request->result = behind->has_failed ? -EIO : request->result;
			behind->has_failed = false;
			return request;
		}
	}
	return NULL;
}

void write_behind_start(struct write_behind *behind, struct disk_io *io)
{
	if (!behind->is_on || behind->is_writing || behind->flushes || behind->dirty < START_AT)
		return;
	behind->is_writing = true;
	behind->dirty = 0;
	behind->request = (struct disk_request){ DISK_WRITE_BACK };
	disk_io_queue(io, &behind->request);
	disk_io_submit(io);
}
