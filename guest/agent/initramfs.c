#include "initramfs.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "support.h"

#define WALK_DESCRIPTORS 16

/* open() returns the lowest free descriptor, which is the one that is missing. */
static void open_standard_streams(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/console", O_RDWR | O_NOCTTY) < 0 &&
		    open("/dev/null", O_RDWR) < 0)
			die("cannot open /dev/null");
}

/* A module that fails may not be needed, and whatever does need it will say so. */
static void load_module(const char *name)
{
	char path[sizeof(AGENT_MODULES_DIR) + NAME_MAX + 1];
	(void)snprintf(path, sizeof(path), AGENT_MODULES_DIR "/%s", name);

	auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
		dprintf(STDERR_FILENO, "vmfork-agent: cannot load %s: %s\n", path, strerror(errno));
}

static void load_modules(void)
{
	auto_free struct dirent **entries = NULL;
	int count = scandir(AGENT_MODULES_DIR, &entries, NULL, alphasort);

	for (int i = 0; i < count; i++) {
		if (entries[i]->d_name[0] != '.')
			load_module(entries[i]->d_name);
		free(entries[i]);
	}
}

void initramfs_start(void)
{
	if (ensure_directory("/dev", 0755) < 0 ||
	    mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, NULL) < 0)
		die("cannot mount /dev; the kernel needs CONFIG_DEVTMPFS");
	open_standard_streams();
	load_modules();
}

static int discard_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
	(void)file;
	(void)type;
	(void)walk;
	/* The agent's pages are in use anyway, and its file becomes the vmfork command. */
	if (strcmp(path, AGENT_PATH) != 0)
		(void)remove(path);
	return 0;
}

void initramfs_discard(void)
{
	(void)umount2("/dev", MNT_DETACH);
	(void)nftw("/", discard_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_MOUNT | FTW_PHYS);
}
