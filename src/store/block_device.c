#include "store/block_device.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/util.h"

/* btrfs gives its files a made-up device. */
static dev_t source_of_mount(uint64_t id)
{
	auto_file FILE *mounts = fopen("/proc/self/mountinfo", "re");
	auto_free char *line = NULL;
	char source[256];
	struct stat status;

	for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;)
		if (strtoull(line, NULL, 10) == id && strstr(line, " - ") &&
		    sscanf(strstr(line, " - "), " - %*s %255s", source) == 1 &&
		    stat(source, &status) == 0 && S_ISBLK(status.st_mode))
			return status.st_rdev;
	return 0;
}

static dev_t whole_disk(dev_t device)
{
	char path[64], text[32], *colon;
	(void)snprintf(path, sizeof(path), "/sys/dev/block/%u:%u", major(device), minor(device));
	auto_fd int dir = open(path, O_PATH | O_CLOEXEC);
	if (faccessat(dir, "partition", F_OK, 0) < 0)
		return device;

	auto_file FILE *file = fopen(fd_path(dir, "../dev").text, "re");
	if (!file || !fgets(text, sizeof(text), file))
		return 0;
	unsigned first = (unsigned)strtoul(text, &colon, 10);
	return makedev(first, (unsigned)strtoul(colon + 1, NULL, 10));
}

dev_t block_device_of(int fd)
{
	struct statx status;
	if (statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) < 0)
		return 0;
	return whole_disk(status.stx_dev_major ? makedev(status.stx_dev_major, status.stx_dev_minor)
					       : source_of_mount(status.stx_mnt_id));
}
