#include "store/file_copy.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "base/cancel.h"
#include "base/io.h"

#define EXTENT_SIZE (2 * MIB)
#define CLONE_STEP (8 * MIB)
#define FLUSH_AHEAD (32 * MIB)
#define MAX_EXTENTS_PER_STEP 48
#define BLOCK (64 * KIB)

/* The time of a reflink follows the number of extents. Only XFS takes this hint. */
static void ask_for_large_extents(int fd)
{
	struct fsxattr attributes = {
		.fsx_xflags = FS_XFLAG_EXTSIZE | FS_XFLAG_COWEXTSIZE,
		.fsx_extsize = EXTENT_SIZE,
		.fsx_cowextsize = EXTENT_SIZE,
	};
	(void)ioctl(fd, FS_IOC_FSSETXATTR, &attributes);
}

int file_create_scattered(int dir, const char *name, uint64_t size, struct error *err)
{
	int flags = name ? O_CREAT | O_EXCL : O_TMPFILE;
	auto_fd int fd = openat(dir, name ?: ".", flags | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 || (size && ftruncate(fd, (off_t)size) < 0))
		return error_errno(err, "creating the file %s", name ?: "for a copy");
	return take_fd(&fd);
}

int file_create(int dir, const char *name, uint64_t size, struct error *err)
{
	int fd = file_create_scattered(dir, name, size, err);
	if (fd >= 0 && size >= EXTENT_SIZE)
		ask_for_large_extents(fd);
	return fd;
}

/*
 * Before Linux 6.9, XFS's SEEK_DATA can pass over data that is not in the page cache, near a write
 * to a reflinked file. So what it passes over is looked up in the extents too. They would not do
 * alone: they lack such a write until it has reached the disk.
 */
uint64_t file_find_data(int fd, uint64_t offset)
{
	off_t found = lseek(fd, (off_t)offset, SEEK_DATA);
	if (found < 0 ? errno != ENXIO : (uint64_t)found == offset)
		return offset;

	uint64_t data = found < 0 ? UINT64_MAX : (uint64_t)found;
	union {
		struct fiemap map;
		char room[sizeof(struct fiemap) + sizeof(struct fiemap_extent)];
	} query = { .map = { offset, data - offset, .fm_extent_count = 1 } };

	if (ioctl(fd, FS_IOC_FIEMAP, &query) < 0)
		return errno == EOPNOTSUPP ? data : offset;
	return query.map.fm_mapped_extents
		       ? MAX(offset, (uint64_t)query.map.fm_extents[0].fe_logical)
		       : data;
}

static int copy_range(int source, int target, uint64_t offset, uint64_t end, bool skip_zeros,
		      struct error *err)
{
	size_t step = MIN(skip_zeros ? BLOCK : EXTENT_SIZE, end - offset);
	auto_free char *buffer = malloc(step);
	if (!buffer)
		return error_errno(err, "copying");

	for (; offset < end; offset += step) {
		size_t size = MIN(step, end - offset);
		if (pread_full(source, buffer, size, offset) < 0)
			return error_errno(err, "reading");
		if (!(skip_zeros && is_all_zero(buffer, size)) &&
		    pwrite_full(target, buffer, size, offset) < 0)
			return error_errno(err, "writing to the store");
	}
	return 0;
}

int file_patch(int source, int target, uint64_t offset, uint64_t size, struct error *err)
{
	return copy_range(source, target, offset, offset + size, false, err);
}

int file_patch_marked(int source, int target, const uint64_t *bitmap, uint64_t unit, uint64_t size,
		      struct error *err)
{
	uint64_t bits = DIV_ROUND_UP(size, unit);

	for (uint64_t first, end = 0; bitmap_next_run(bitmap, bits, &first, &end);)
		if (copy_range(source, target, first * unit, MIN(end * unit, size), false, err) < 0)
			return error_result(err);
	return 0;
}

/*
 * A reflink first writes back its range, with the file's writers locked out. Starting that ahead
 * keeps the disk busy, and leaves little to wait for under the lock.
 */
static int clone_range(int source, int target, uint64_t offset, uint64_t end, uint64_t *flushed,
		       struct error *err)
{
	*flushed = MAX(*flushed, offset);
	(void)sync_file_range(source, (off_t)*flushed, (off_t)(end + FLUSH_AHEAD - *flushed),
			      SYNC_FILE_RANGE_WRITE);
	*flushed = end + FLUSH_AHEAD;
	(void)sync_file_range(source, (off_t)offset, (off_t)(end - offset),
			      SYNC_FILE_RANGE_WAIT_BEFORE);

	struct file_clone_range range = {
		.src_fd = source,
		.src_offset = offset,
		.src_length = end - offset,
		.dest_offset = offset,
	};
	return ioctl(target, FICLONERANGE, &range) < 0 ? error_errno(err, "making a reflink") : 0;
}

static bool is_fragmented(int fd, uint64_t offset, uint64_t end)
{
	struct fiemap map = { .fm_start = offset, .fm_length = end - offset };
	return ioctl(fd, FS_IOC_FIEMAP, &map) == 0 && map.fm_mapped_extents > MAX_EXTENTS_PER_STEP;
}

int file_fill(int source, int target, enum fill_mode mode, struct error *err)
{
	struct stat status;
	if (fstat(source, &status) < 0)
		return error_errno(err, "reading");

	uint64_t size = (uint64_t)status.st_size;
	uint64_t flushed = 0;
	for (uint64_t end = 0; end < size;) {
		if (cancel_check(err) < 0)
			return error_result(err);
		uint64_t data = file_find_data(source, end);
		if (data >= size)
			break;

		uint64_t start = data / BLOCK * BLOCK;
		end = MIN((start / CLONE_STEP + 1) * CLONE_STEP, size);

		int result;
		if (mode == FILL_COPY)
			result = copy_range(source, target, start, end, true, err);
		else if (mode == FILL_REFLINK_COMPACT && is_fragmented(source, start, end))
			result = copy_range(source, target, start, end, false, err);
		else
			result = clone_range(source, target, start, end, &flushed, err);
		if (result < 0)
			return error_result(err);
	}
	return 0;
}

int file_duplicate(int source, int dir, const char *name, struct error *err)
{
	struct stat status;
	if (fstat(source, &status) < 0)
		return error_errno(err, "reading");

	auto_fd int target = file_create(dir, name, (uint64_t)status.st_size, err);
	if (target < 0)
		return target;
	if (ioctl(target, FICLONE, source) < 0 && file_fill(source, target, FILL_COPY, err) < 0)
		return error_result(err);
	return take_fd(&target);
}

int file_copy_named(int source_dir, int target_dir, const char *name, struct error *err)
{
	auto_fd int source = openat(source_dir, name, O_RDONLY | O_CLOEXEC);
	if (source < 0)
		return error_errno(err, "opening its %s", name);
	auto_fd int target = file_duplicate(source, target_dir, name, err);
	return target < 0 ? error_wrap(err, "copying its %s", name) : 0;
}
