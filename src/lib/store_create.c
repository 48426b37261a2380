/* Reflinks on any host, from an XFS image on a loop device. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/loop.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "base/util.h"
#include "lib/result.h"

#define MIN_SIZE (300 * MIB) /* mkfs.xfs makes nothing smaller. */
#define XFS_MAGIC "XFSB"
/* Direct I/O needs sectors no smaller than those of the disk beneath, whichever that is. */
#define SECTOR_SIZE 4096
#define LOOP_ATTEMPTS 32

static int check_mount_point(const char *path, struct error *err)
{
	struct statx status;
	auto_dir DIR *dir = opendir(path);
	if (!dir || statx(dirfd(dir), "", AT_EMPTY_PATH, 0, &status) < 0)
		return error_errno(err, "%s", path);
	if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return error_set(err, EBUSY,
				 "%s is already a mount point: use it as it is, or unmount it",
				 path);
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			return error_set(err, ENOTEMPTY,
					 "%s is not empty, and a mount would hide its files: "
					 "choose a new directory",
					 path);
	return 0;
}

static int run_mkfs(int image, struct error *err)
{
	auto_fd int output = memfd_create("mkfs-output", MFD_CLOEXEC);
	if (output < 0)
		return error_errno(err, "running mkfs.xfs");

	char sectors[16];
	(void)snprintf(sectors, sizeof(sectors), "size=%d", SECTOR_SIZE);
	const char *argv[] = { "mkfs.xfs",	  "-qm", "reflink=1", "-s", sectors,
			       "/proc/self/fd/3", NULL };
	pid_t pid = spawn_start(&(struct spawn){ argv, (const char *const *)environ, output, output,
						 &image, 1, .orphan_signal = SIGKILL });
	int status = 0;
	if (pid < 0 && errno == ENOENT)
		return error_set(err, ENOTSUP, "mkfs.xfs is not on PATH: install xfsprogs");
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return error_set(err, EIO, "running mkfs.xfs: %s", strerror(errno));
	if (WIFSIGNALED(status))
		return error_set(err, EIO, "mkfs.xfs was killed by signal %d", WTERMSIG(status));
	if (status == 0)
		return 0;
	char said[512] = "";
	(void)!pread(output, said, sizeof(said) - 1, 0);
	return error_set(err, EIO, "mkfs.xfs failed: %.*s", (int)strcspn(said, "\n"), said);
}

/* Returns an image that has no name yet, and so vanishes if this process dies. */
static int create_image(const char *path, uint64_t size, struct error *err)
{
	if (!size)
		return error_set(err, EINVAL, "a new store needs a size: add --size 50G");

	char parent[PATH_MAX];
	(void)snprintf(parent, sizeof(parent), "%.*s/", (int)(strrchr(path, '/') - path), path);
	auto_fd int image = open(parent, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (image < 0 || ftruncate(image, (off_t)size) < 0)
		return error_errno(err, "creating %s, of %ju MiB", path, (uintmax_t)(size / MIB));
	if (run_mkfs(image, err) < 0)
		return error_result(err);
	return fsync(image) < 0 ? error_errno(err, "creating %s", path) : take_fd(&image);
}

static int open_image(const char *path, struct error *err)
{
	struct stat status;
	char magic[sizeof(XFS_MAGIC)] = "";
	auto_fd int image = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	if (image < 0 || fstat(image, &status) < 0)
		return error_errno(err, "%s", path);
	if (!S_ISREG(status.st_mode) || pread(image, magic, strlen(XFS_MAGIC), 0) < 0 ||
	    strcmp(magic, XFS_MAGIC))
		return error_set(
			err, EEXIST,
			"%s exists and is not an XFS image: move it, or choose another directory",
			path);
	return take_fd(&image);
}

/* Returns the open device, which detaches itself once it is neither open nor mounted. */
static int attach_loop(int image, const char *path, char device[static 32], struct error *err)
{
	auto_fd int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
	if (control < 0)
		return error_set(err, ENOTSUP, "/dev/loop-control: %s: load the loop module",
				 strerror(errno));

	struct loop_config config = {
		.fd = (uint32_t)image,
		.block_size = SECTOR_SIZE,
		.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
	};
	/* Another process may take the free device first. */
	for (int attempt = 0; attempt < LOOP_ATTEMPTS; attempt++) {
		int number = ioctl(control, LOOP_CTL_GET_FREE);
		if (number < 0)
			break;
		(void)snprintf(device, 32, "/dev/loop%d", number);
		auto_fd int loop = open(device, O_RDWR | O_CLOEXEC);
		if (loop >= 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0)
			return take_fd(&loop);
		if (errno != EBUSY)
			break;
	}
	return error_errno(err, "attaching %s to a loop device", path);
}

static int mount_image(const char *path, const char *dir, struct error *err)
{
	char device[32];
	auto_fd int image = open_image(path, err);
	auto_fd int loop = image < 0 ? image : attach_loop(image, path, device, err);
	if (loop < 0)
		return error_result(err);
	if (mount(device, dir, "xfs", MS_NOATIME | MS_NODEV | MS_NOSUID, NULL) == 0)
		return 0;
	if (errno == ENODEV)
		return error_set(err, ENOTSUP, "this kernel has no XFS: load the xfs module");
	return error_set(err, EIO,
			 "mounting %s: %s: if it is not mounted elsewhere, dmesg has the reason",
			 path, strerror(errno));
}

/* Does all that others can see, or none of it. `new_image` is -1 if the image exists. */
static int publish(int new_image, const char *path, const char *dir, struct error *err)
{
	if (new_image >= 0 &&
	    linkat(AT_FDCWD, fd_path(new_image, NULL).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
		return error_errno(err, "creating %s", path);

	bool made_dir = mkdir(dir, 0700) == 0;
	int result = made_dir || errno == EEXIST ? mount_image(path, dir, err)
						 : error_errno(err, "creating %s", dir);
	if (result < 0 && made_dir)
		rmdir(dir);
	if (result < 0 && new_image >= 0)
		unlink(path);
	return result;
}

/* The real path of a directory that is fit to mount on, or that has yet to be made. */
static int find_mount_point(const char *given, char dir[static PATH_MAX], struct error *err)
{
	struct stat status;
	if (realpath(given, dir))
		return check_mount_point(dir, err);
	if (errno != ENOENT || !*given || lstat(given, &status) == 0)
		return error_errno(err, "%s", given);

	auto_free char *head = strdup(given);
	auto_free char *tail = strdup(given);
	auto_free char *parent = head && tail ? realpath(dirname(head), NULL) : NULL;
	if (!parent)
		return error_errno(err, "creating %s", given);
	if (snprintf(dir, PATH_MAX, "%s/%s", parent[1] ? parent : "", basename(tail)) >= PATH_MAX)
		return error_set(err, ENAMETOOLONG, "the path %s is too long", given);
	return 0;
}

static int create(const char *given, uint64_t size, struct vmfork_result **result,
		  struct error *err)
{
	if (size && size < MIN_SIZE)
		return error_set(err, EINVAL,
				 "that size is too small for XFS: give at least %ju MiB",
				 (uintmax_t)(MIN_SIZE / MIB));
	if (geteuid() != 0)
		return error_set(err, EACCES, "mounting a store takes root: run this with sudo");

	char dir[PATH_MAX], image[PATH_MAX + sizeof(".img")];
	if (find_mount_point(given, dir, err) < 0)
		return error_result(err);
	(void)snprintf(image, sizeof(image), "%s.img", dir);

	struct stat status;
	bool is_new = lstat(image, &status) < 0;
	size = is_new ? size - size % SECTOR_SIZE : (uint64_t)status.st_size;
	auto_fd int new_image = is_new ? create_image(image, size, err) : -1;
	if ((is_new && new_image < 0) || publish(new_image, image, dir, err) < 0)
		return error_result(err);

	auto_json json_t *json =
		json_pack("{so? so? sb sI}", "store", json_string(dir), "image", json_string(image),
			  "created", is_new, "size", (json_int_t)size);
	return result ? result_make(json, -1, result, err) : 0;
}

int vmfork_store_create(const char *dir, const struct vmfork_store_options *options,
			struct vmfork_result **result, struct vmfork_error **error)
{
	struct error err;
	struct vmfork_store_options ours;
	if (options_import(&ours, sizeof(ours), options, 0, &err) < 0 ||
	    create(dir, ours.capacity, result, &err) < 0)
		return error_export(&err, error);
	return 0;
}
