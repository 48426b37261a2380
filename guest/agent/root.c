#include "root.h"

#include <string.h>
#include <sys/mount.h>

#include "base/util.h"
#include "cgroup.h"
#include "initramfs.h"
#include "support.h"

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/vmfork-root"
#define NO_PROGRAMS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const struct file_system {
	const char *type;
	const char *path;
	unsigned long flags;
	const char *options;
	bool optional;
} file_systems[] = {
	{ "proc", "/proc", NO_PROGRAMS },
	{ "sysfs", "/sys", NO_PROGRAMS },
	{ "cgroup2", CGROUP_MOUNT, NO_PROGRAMS, "nsdelegate" },
	{ "devtmpfs", "/dev", MS_NOSUID, "mode=755" },
	{ "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
	{ "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777" },
	{ "mqueue", "/dev/mqueue", NO_PROGRAMS, .optional = true },
};

static const struct {
	const char *path;
	unsigned int mode;
} directories[] = {
	{ "/etc", 0755 },  { "/tmp", 01777 },	 { "/run/lock", 01777 },
	{ RUN_DIR, 0755 }, { MOUNTS_DIR, 0700 },
};

static const struct {
	const char *path;
	const char *target;
} links[] = {
	{ "/dev/fd", "/proc/self/fd" },
	{ "/dev/stdin", "/proc/self/fd/0" },
	{ "/dev/stdout", "/proc/self/fd/1" },
	{ "/dev/stderr", "/proc/self/fd/2" },
};

static int mount_disk(struct error *err)
{
	if (ensure_directory(NEW_ROOT, 0755) < 0)
		return error_errno(err, "cannot create " NEW_ROOT " in the initramfs");
	if (mount(ROOT_DEVICE, NEW_ROOT, "ext4", 0, EXT4_OPTIONS) == 0)
		return 0;

	if (errno == ENOENT || errno == ENODEV)
		return error_set(
			err, ENODEV,
			"the guest's kernel has no %s driver: build it in, or pass an initrd "
			"made by kernel/modules-initrd",
			errno == ENOENT ? "virtio_blk" : "ext4");
	return error_set(err, EINVAL,
			 "the guest cannot mount its root disk (%s): give it an ext4 file system "
			 "that passes e2fsck, with no partition table",
			 strerror(errno));
}

/*
 * The initramfs cannot be pivoted away, so the disk is moved on top of it. After a bare chroot(),
 * the kernel would refuse pivot_root() and user namespaces.
 */
static int switch_root(struct error *err)
{
	initramfs_discard();
	if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
	    chdir("/") < 0)
		return error_errno(err, "cannot switch to the root disk");
	return 0;
}

static int mount_file_system(const struct file_system *fs, struct error *err)
{
	if (ensure_directory(fs->path, 0755) < 0)
		return error_errno(err, "cannot create %s in the root file system", fs->path);
	if (mount(fs->type, fs->path, fs->type, fs->flags, fs->options) == 0 || fs->optional)
		return 0;

	if (errno == ENOTDIR || errno == ENOENT)
		return error_set(err, ENOTDIR,
				 "%s in the root file system is not a directory: remove it",
				 fs->path);
	return error_errno(err, "the guest's kernel cannot mount %s on %s", fs->type, fs->path);
}

int root_mount(bool keep_run, struct error *err)
{
	if (mount_disk(err) < 0 || switch_root(err) < 0)
		return error_result(err);

	for (size_t i = 0; i < ARRAY_SIZE(file_systems); i++)
		if (mount_file_system(&file_systems[i], err) < 0)
			return error_result(err);

	/* An image counts on the directories that it has made in /run. */
	struct file_system run = { "tmpfs", keep_run ? RUN_DIR : "/run", MS_NOSUID | MS_NODEV,
				   "mode=755" };
	if (ensure_directory("/run", 0755) < 0)
		return error_errno(err, "cannot create /run in the root file system");
	if (mount_file_system(&run, err) < 0)
		return error_result(err);

	for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
		if (ensure_directory(directories[i].path, directories[i].mode) < 0)
			return error_errno(err, "cannot create %s in the root file system",
					   directories[i].path);
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		if (symlink(links[i].target, links[i].path) < 0)
			return error_errno(err, "cannot create %s in the guest", links[i].path);
	return 0;
}
