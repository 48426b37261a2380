#include "store/file_usage.h"

#include <fcntl.h>
#include <fts.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/util.h"

#define EXTENTS_AT_ONCE 512

static uint64_t reflinked_bytes(int fd)
{
	auto_free struct fiemap *map =
		malloc(sizeof(*map) + EXTENTS_AT_ONCE * sizeof(map->fm_extents[0]));
	uint64_t sum = 0;

	for (uint64_t next = 0; map;) {
		*map = (struct fiemap){ .fm_start = next,
					.fm_length = FIEMAP_MAX_OFFSET,
					.fm_extent_count = EXTENTS_AT_ONCE };
		if (ioctl(fd, FS_IOC_FIEMAP, map) < 0 || map->fm_mapped_extents == 0)
			break;
		for (uint32_t i = 0; i < map->fm_mapped_extents; i++) {
			const struct fiemap_extent *extent = &map->fm_extents[i];
			sum += extent->fe_flags & FIEMAP_EXTENT_SHARED ? extent->fe_length : 0;
			next = extent->fe_logical + extent->fe_length;
		}
	}
	return sum;
}

struct file_usage file_usage(int dir, const char *name)
{
	struct stat status;
	auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return (struct file_usage){ 0 };

	uint64_t allocated = (uint64_t)status.st_blocks * 512;
	uint64_t shared = status.st_nlink > 1 ? allocated : reflinked_bytes(fd);
	shared = MIN(shared, allocated);
	return (struct file_usage){ allocated - shared, shared };
}

uint64_t tree_usage(int dir)
{
	struct fd_path path = fd_path(dir, ".");
	FTS *walk = fts_open((char *[]){ path.text, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	uint64_t size = 0;

	for (const FTSENT *entry; walk && (entry = fts_read(walk));)
		if (entry->fts_info == FTS_F || entry->fts_info == FTS_D)
			size += (uint64_t)entry->fts_statp->st_blocks * 512;
	if (walk)
		fts_close(walk);
	return size;
}
