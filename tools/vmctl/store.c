/* vmctl store create: reflinks on any host, from an XFS image on a loop device. */
#include <fcntl.h>
#include <linux/loop.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/util.h"
#include "command.h"
#include "output.h"
#include "units.h"

#define MIN_SIZE (300 * MIB) /* mkfs.xfs makes nothing smaller. */
#define XFS_MAGIC "XFSB"
/* Direct I/O needs sectors no smaller than those of the disk beneath, whichever that is. */
#define SECTOR_SIZE 4096
#define LOOP_ATTEMPTS 32

static uint64_t size;

#define fail_errno(format, ...) fail(format ": %s", ##__VA_ARGS__, strerror(errno))

static int check_mount_point(const char *path)
{
	struct statx status;
	auto_dir DIR *dir = opendir(path);
	if (!dir || statx(dirfd(dir), "", AT_EMPTY_PATH, 0, &status) < 0)
		return fail_errno("%s", path);
	if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return fail("%s is already a mount point: use it as it is, or unmount it", path);
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
			return fail("%s is not empty, and a mount would hide its files: "
				    "choose a new directory",
				    path);
	return 0;
}

static int run_mkfs(int image)
{
	auto_fd int output = memfd_create("mkfs-output", MFD_CLOEXEC);
	if (output < 0)
		return fail_errno("running mkfs.xfs");

	auto_free char *path = format_text("/proc/%d/fd/%d", getpid(), image);
	auto_free char *sectors = format_text("size=%d", SECTOR_SIZE);
	char *argv[] = { "mkfs.xfs", "-q", "-m", "reflink=1", "-s", sectors, path, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
	pid_t pid;
	int status = 0, code = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);

	if (code == ENOENT)
		return fail("mkfs.xfs is not on PATH: install xfsprogs");
	if (code || waitpid(pid, &status, 0) < 0)
		return fail("running mkfs.xfs: %s", strerror(code ? code : errno));
	if (status == 0)
		return 0;
	char said[512] = "";
	(void)!pread(output, said, sizeof(said) - 1, 0);
	return fail("mkfs.xfs failed: %.*s", (int)strcspn(said, "\n"), said);
}

/* The image gets its name only once it is whole. */
static int create_image(const char *path)
{
	if (!size)
		return fail("a new store needs a size: add --size 50G");

	auto_free char *parent = allocated(strndup(path, (size_t)(strrchr(path, '/') - path) + 1));
	auto_fd int image = open(parent, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (image < 0 || ftruncate(image, (off_t)(size - size % SECTOR_SIZE)) < 0)
		return fail_errno("creating %s, of %s", path, format_size(size).text);
	if (run_mkfs(image) < 0)
		return FAILED;
	if (fsync(image) < 0 ||
	    linkat(AT_FDCWD, fd_path(image, NULL).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
		return fail_errno("creating %s", path);
	return 0;
}

static int open_image(const char *path)
{
	struct stat status;
	char magic[sizeof(XFS_MAGIC)] = "";
	auto_fd int image = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	if (image < 0 || fstat(image, &status) < 0)
		return fail_errno("%s", path);
	if (!S_ISREG(status.st_mode) || pread(image, magic, strlen(XFS_MAGIC), 0) < 0 ||
	    strcmp(magic, XFS_MAGIC))
		return fail(
			"%s exists and is not an XFS image: move it, or choose another directory",
			path);
	if (size && (uint64_t)status.st_size / SECTOR_SIZE != size / SECTOR_SIZE)
		report("warning: %s exists, and keeps its size of %s", path,
		       format_size((uint64_t)status.st_size).text);
	return take_fd(&image);
}

/* Returns the open device, which detaches itself once it is neither open nor mounted. */
static int attach_loop(int image, const char *path, char device[static 32])
{
	auto_fd int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
	if (control < 0)
		return fail("/dev/loop-control: %s: load the loop module", strerror(errno));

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
	return fail_errno("attaching %s to a loop device", path);
}

static int mount_image(const char *path, const char *dir)
{
	char device[32];
	auto_fd int image = open_image(path);
	auto_fd int loop = image < 0 ? FAILED : attach_loop(image, path, device);
	if (loop < 0)
		return FAILED;
	if (mount(device, dir, "xfs", MS_NOATIME | MS_NODEV | MS_NOSUID, NULL) == 0)
		return 0;
	if (errno == ENODEV)
		return fail("this kernel has no XFS: load the xfs module");
	return fail("mounting %s: %s: if it is not mounted elsewhere, dmesg has the reason", path,
		    strerror(errno));
}

static void print_fstab_field(const char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text <= ' ' || *text == '\\')
			printf("\\%03o", (unsigned char)*text);
		else
			putchar(*text);
	putchar(' ');
}

static void describe(const char *dir, const char *image, bool created)
{
	if (globals.json) {
		auto_json json_t *json = json_pack("{so? so? sb}", "store", json_string(dir),
						   "image", json_string(image), "created", created);
		print_json(json);
		return;
	}
	printf("Mounted %s%s on %s. To use it, set VMFORK_STORE to that directory.\n",
	       created ? "" : "the existing ", image, dir);
	printf("To make the mount permanent, run this command at each boot, or add this line to\n"
	       "/etc/fstab, which does without direct I/O and so caches the store twice:\n\n");
	print_fstab_field(image);
	print_fstab_field(dir);
	puts("xfs loop,noatime,nodev,nosuid,nofail 0 0");
}

static int create_on(const char *given)
{
	auto_free char *dir = realpath(given, NULL);
	if (!dir)
		return fail_errno("%s", given);
	if (check_mount_point(dir) < 0)
		return FAILED;

	auto_free char *image = format_text("%s.img", dir);
	struct stat status;
	bool is_new = lstat(image, &status) < 0;
	if (is_new && create_image(image) < 0)
		return FAILED;
	if (mount_image(image, dir) < 0) {
		if (is_new)
			unlink(image);
		return FAILED;
	}
	describe(dir, image, is_new);
	return 0;
}

static int create(char **operands)
{
	const char *dir = operands[0];
	if (size && size < MIN_SIZE)
		return fail("--size %s is too small for XFS: give at least %s",
			    format_size(size).text, format_size(MIN_SIZE).text);
	if (geteuid() != 0)
		return fail("mounting a store takes root: run this with sudo");

	/* It is all over in a moment, and stopping halfway would leave a directory behind. */
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGCHLD, SIG_DFL);

	bool made_dir = mkdir(dir, 0700) == 0;
	if (!made_dir && errno != EEXIST)
		return fail_errno("creating %s", dir);
	int status = create_on(dir);
	if (status < 0 && made_dir)
		rmdir(dir);
	return status;
}

static const struct option options[] = {
	{ "size", 0, "SIZE", "The most that it can hold; the image is sparse", .size = &size },
	{ 0 },
};

const struct command command_store_create = {
	.name = "store create",
	.operands = "DIR",
	.summary = "Make a store with reflinks: an XFS image, DIR.img, mounted on DIR",
	.min_operands = 1,
	.max_operands = 1,
	.options = options,
	.run = create,
};
