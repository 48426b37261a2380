#include "image/rootfs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/tool.h"
#include "base/util.h"
#include "store/file_copy.h"
#include "store/file_usage.h"
#include "wire/vmm_protocol.h"

#define DEFAULT_DISK_SIZE (4 * GIB)
#define EXT4_MAGIC 0xef53
#define SUPERBLOCK_OFFSET 1024
#define E2FSCK_CORRECTED 1

/* As the tools see them. */
#define DISK "/proc/self/fd/3"
#define SOURCE "/proc/self/fd/4/"

struct superblock {
	uint32_t inode_count;
	uint32_t block_count;
	uint32_t unused_1[4];
	uint32_t log_block_kib;
	uint32_t unused_2[7];
	uint16_t magic;
};

/* A tool opens the disk anew, so it has to be the client's for that long. */
static int run_on_disk(const struct peer *peer, const char *const argv[], int disk, int source,
		       const int *output, int worst_status, struct error *err)
{
	/* What is added to a disk is all hole, and needs no zeroing. */
	static const char *const env[] = { "RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1", NULL };
	struct tool tool = { argv,
			     env,
			     (int[]){ disk, source },
			     source < 0 ? 1 : 2,
			     output,
			     .worst_status = worst_status };

	if (peer_is_other(peer) && fchown(disk, peer->uid, (gid_t)-1) < 0)
		return error_errno(err, "lending the disk to user %u", peer->uid);
	int result = tool_run(peer, &tool, err);
	if (fchown(disk, geteuid(), (gid_t)-1) < 0 && result == 0)
		return error_errno(err, "taking back the disk");
	return result;
}

uint64_t rootfs_default_size(uint64_t content)
{
	return MIN(MAX(DEFAULT_DISK_SIZE, roundup(2 * content, GIB)), VM_MAX_DISK);
}

int rootfs_check(const struct peer *peer, int disk, struct error *err)
{
	const char *const argv[] = { "/sbin/e2fsck", "-fp", DISK, NULL };
	return run_on_disk(peer, argv, disk, -1, NULL, E2FSCK_CORRECTED, err);
}

/* debugfs prints /INODE/MODE/UID/GID/NAME/SIZE/ for each. */
char *rootfs_list(const struct peer *peer, int disk, const char *directory, struct error *err)
{
	char request[64], text[64 * KIB] = "";
	const char *const argv[] = { "/sbin/debugfs", "-R", request, DISK, NULL };
	auto_fd int output = memfd_create("listing", MFD_CLOEXEC);

	(void)snprintf(request, sizeof(request), "ls -p %s", directory);
	if (rootfs_check(peer, disk, err) < 0 ||
	    run_on_disk(peer, argv, disk, -1, &output, 0, err) < 0)
		return NULL;
	pread_text(output, text, sizeof(text));

	char *names = calloc(1, sizeof(text)), *end = names, name[NAME_MAX + 1];
	for (char *line, *rest = text; names && (line = strsep(&rest, "\n"));)
		if (sscanf(line, "/%*u/%*o/%*u/%*u/%255[^/]", name) == 1)
			end += sprintf(end, "%s\n", name);
	if (!names)
		error_format_errno(err, "listing a disk");
	return names;
}

int rootfs_grow(const struct peer *peer, int disk, uint64_t size, struct error *err)
{
	const char *const argv[] = { "/sbin/resize2fs", DISK, NULL };
	if (ftruncate(disk, (off_t)size) < 0)
		return error_errno(err, "growing the disk");
	if (run_on_disk(peer, argv, disk, -1, NULL, 0, err) < 0)
		return error_wrap(err, "growing the disk");

	/* resize2fs cuts the file down to the blocks that it could use. */
	return ftruncate(disk, (off_t)size) < 0 ? error_errno(err, "growing the disk") : 0;
}

static int from_directory(const struct peer *peer, int source, int dir, const char *name,
			  uint64_t *size, struct error *err)
{
	if (*size == 0)
		*size = rootfs_default_size(tree_usage(source));
	auto_fd int disk = file_create(dir, name, *size, err);
	if (disk < 0)
		return disk;

	/* The file is all hole: neither mke2fs nor, later, the guest need zero anything in it. */
	const char *const argv[] = {
		"/sbin/mke2fs", "-qF",	"-t", "ext4", "-b",
		"4096",		"-m",	"0",  "-E",   "assume_storage_prezeroed=1,nodiscard",
		"-d",		SOURCE, DISK, NULL,
	};
	if (run_on_disk(peer, argv, disk, source, NULL, 0, err) < 0)
		return error_wrap(err, "making a disk of %ju MiB (see --disk-size)",
				  (uintmax_t)(*size / MIB));
	return 0;
}

static int check_ext4(int source, uint64_t file_size, struct error *err)
{
	struct superblock super;
	if (pread_full(source, &super, sizeof(super), SUPERBLOCK_OFFSET) < 0 ||
	    super.magic != EXT4_MAGIC || super.log_block_kib > 6)
		return error_set(err, EINVAL, "it is neither a directory nor an ext4 file system");
	if (file_size < super.block_count * (KIB << super.log_block_kib))
		return error_set(err, EINVAL, "the file is truncated: its file system is larger");
	if (file_size > VM_MAX_DISK)
		return error_set(err, EINVAL, "it is over the limit of 1 TiB for a disk");
	return 0;
}

static int from_file(const struct peer *peer, int source, uint64_t file_size, int dir,
		     const char *name, uint64_t *size, struct error *err)
{
	if (check_ext4(source, file_size, err) < 0)
		return error_result(err);
	if (*size == 0)
		*size = file_size;
	if (*size < file_size)
		return error_set(err, EINVAL,
				 "it has %ju MiB, which a disk size of %ju MiB cannot hold",
				 (uintmax_t)(file_size / MIB), (uintmax_t)(*size / MIB));

	auto_fd int disk = file_duplicate(source, dir, name, err);
	if (disk < 0)
		return disk;
	if (*size == file_size)
		return 0;

	if (rootfs_check(peer, disk, err) < 0)
		return error_wrap(err, "growing the disk");
	return rootfs_grow(peer, disk, *size, err);
}

int rootfs_make_disk(const struct peer *peer, const char *path, int dir, const char *name,
		     uint64_t *size, struct error *err)
{
	auto_fd int source = peer_open(peer, path, "root file system", err);
	if (source < 0)
		return source;

	struct stat status;
	if (fstat(source, &status) < 0)
		return error_errno(err, "rootfs %s", path);
	if (S_ISDIR(status.st_mode)
		    ? from_directory(peer, source, dir, name, size, err) < 0
		    : from_file(peer, source, (uint64_t)status.st_size, dir, name, size, err) < 0)
		return error_wrap(err, "rootfs %s", path);
	return 0;
}
