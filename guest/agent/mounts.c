#include "mounts.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/io.h"
#include "base/util.h"
#include "folders.h"
#include "root.h"
#include "seed.h"
#include "wire/vmm_protocol.h"

#define BARE_ROOT MOUNTS_DIR "/root"

struct mount {
	const struct frame *request;
	const char *path;
	uint64_t index;
};

static bool has_bare_root;

const char *mounts_bare_root(void)
{
	return has_bare_root ? BARE_ROOT : "/";
}

/* The image's own links may be absolute. */
static int open_in(const char *root, const char *path)
{
	struct open_how how = { .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT };
	auto_fd int dir = open(root, O_PATH | O_CLOEXEC);
	return (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));
}

static int make_read_only(const char *path)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	return mount_setattr(AT_FDCWD, path, 0, &read_only, sizeof(read_only));
}

static int bind_in_place(const struct mount *wanted, const char *source)
{
	struct stat status;
	if (stat(source, &status) < 0 ||
	    ensure_mount_point(wanted->path, S_ISDIR(status.st_mode)) < 0)
		return -1;
	return mount(source, wanted->path, NULL, MS_BIND, NULL);
}

/* A directory of the root disk that belongs to this mount. */
static int open_own_directory(const struct mount *wanted, const char *name)
{
	char path[128];
	(void)snprintf(path, sizeof(path), BARE_ROOT OWN_MOUNTS "/%ju/%s", (uintmax_t)wanted->index,
		       name);
	return ensure_directories(path) < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
}

static int mount_overlay(const struct mount *wanted, const char *lower, const struct stat *top)
{
	char options[256];
	auto_fd int upper = open_own_directory(wanted, "upper");
	auto_fd int work = open_own_directory(wanted, "work");

	(void)snprintf(options, sizeof(options), "lowerdir=%s,upperdir=%s,workdir=%s", lower,
		       fd_path(upper, NULL).text, fd_path(work, NULL).text);
	if (upper < 0 || work < 0 || fchown(upper, top->st_uid, top->st_gid) < 0 ||
	    fchmod(upper, top->st_mode) < 0 || ensure_directories(wanted->path) < 0)
		return -1;
	return mount("overlay", wanted->path, "overlay", 0, options);
}

static int mount_folder(const struct mount *wanted)
{
	struct mount_path folder = folder_path(wanted->index);
	struct stat top;
	char setting[64];

	if (stat(folder.text, &top) < 0)
		return -1;
	(void)snprintf(setting, sizeof(setting), "/sys/class/bdi/%u:%u/read_ahead_kb",
		       major(top.st_dev), minor(top.st_dev));
	(void)write_setting(AT_FDCWD, setting, "1024");
	if (request_flag(wanted->request, "overlay"))
		return mount_overlay(wanted, folder.text, &top);

	auto_fd int original =
		request_flag(wanted->request, "seed") ? open_in(BARE_ROOT, wanted->path) : -1;
	if (original >= 0 && seed_if_empty(original, folder.text) < 0)
		return -1;
	return bind_in_place(wanted, folder.text);
}

/* The disk began as a copy of the root, so a new volume is the image's own directory, moved. */
static int make_home(const struct mount *wanted, const char *disk, const char *home)
{
	char original[PATH_MAX] = "";
	if (access(home, F_OK) == 0)
		return 0;

	auto_fd int dir = request_flag(wanted->request, "seed") ? open_in(disk, wanted->path) : -1;
	if (dir >= 0 && readlink(fd_path(dir, NULL).text, original, sizeof(original) - 1) > 0)
		return rename(original, home);
	return ensure_directory(home, 0755);
}

/* Several volumes may be on one disk. */
static int mount_disk(const struct mount *wanted)
{
	uint64_t number = 0;
	parse_number(request_text(wanted->request, "disk"), VM_MAX_DISKS - 1, &number);
	struct mount_path disk = mount_path("disk", number);
	char device[] = { '/', 'd', 'e', 'v', '/', 'v', 'd', (char)('a' + number), '\0' };
	char home[PATH_MAX];

	if (mkdir(disk.text, 0700) == 0 && mount(device, disk.text, "ext4", 0, EXT4_OPTIONS) < 0)
		return -1;
	(void)snprintf(home, sizeof(home), "%s" AGENT_VOLUME_HOMES, disk.text);
	if (ensure_directory(home, 0700) < 0)
		return -1;
	(void)snprintf(home, sizeof(home), "%s" AGENT_VOLUME_HOMES "/%s", disk.text,
		       request_text(wanted->request, "name"));
	return make_home(wanted, disk.text, home) < 0 ? -1 : bind_in_place(wanted, home);
}

/* It shows through whatever has been mounted above it. */
static int mount_image(const struct mount *wanted)
{
	auto_fd int dir = open_in(BARE_ROOT, wanted->path);
	if (dir < 0)
		dir = open_own_directory(wanted, "empty");
	return dir < 0 ? -1 : bind_in_place(wanted, fd_path(dir, NULL).text);
}

static int mount_tmpfs(const struct mount *wanted)
{
	if (ensure_directories(wanted->path) < 0)
		return -1;
	return mount("tmpfs", wanted->path, "tmpfs", MS_NOSUID | MS_NODEV,
		     request_text(wanted->request, "options"));
}

static int mount_text(const struct mount *wanted)
{
	struct mount_path file = mount_path("text", wanted->index);
	const char *text = request_text(wanted->request, "text");
	uint64_t mode = 0444, uid = 0, gid = 0;

	parse_number(request_text(wanted->request, "mode"), ACCESSPERMS, &mode);
	parse_number(request_text(wanted->request, "uid"), UINT32_MAX, &uid);
	parse_number(request_text(wanted->request, "gid"), UINT32_MAX, &gid);
	bool is_mounted = access(file.text, F_OK) == 0;
	auto_fd int fd = open(file.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0 || write_full(fd, text, strlen(text)) < 0 ||
	    fchown(fd, (uid_t)uid, (gid_t)gid) < 0 || fchmod(fd, (mode_t)mode) < 0)
		return -1;
	return is_mounted ? 0 : bind_in_place(wanted, file.text);
}

/* As in a container, the files that the agent keeps stay writable. */
static int finish_root(const struct mount *wanted)
{
	static const char *const kept[] = { "/etc/hosts", "/etc/hostname" };

	for (size_t i = 0; request_flag(wanted->request, "read_only") && i < ARRAY_SIZE(kept); i++)
		(void)mount(kept[i], kept[i], NULL, MS_BIND, NULL);
	const char *directory = request_text(wanted->request, "directory");
	if (directory[0])
		(void)ensure_directories(directory);
	return 0;
}

static const struct {
	const char *name;
	int (*mount)(const struct mount *wanted);
} kinds[] = {
	{ "folder", mount_folder }, { "disk", mount_disk }, { "image", mount_image },
	{ "tmpfs", mount_tmpfs },   { "text", mount_text }, { "root", finish_root },
};

static int mount_one(const struct frame *request, struct error *err)
{
	struct mount wanted = { request, request_text(request, "path") };
	size_t kind = 0;

	while (kind < ARRAY_SIZE(kinds) && strcmp(kinds[kind].name, request_text(request, "kind")))
		kind++;
	if (kind == ARRAY_SIZE(kinds) || request_number(request, "index", &wanted.index, err) < 0)
		return error_set(err, EINVAL, "the request is for an unknown kind of mount");

	if (!has_bare_root && (ensure_mount_point(BARE_ROOT, true) < 0 ||
			       mount("/", BARE_ROOT, NULL, MS_BIND, NULL) < 0))
		return error_errno(err, "cannot mount " BARE_ROOT);
	has_bare_root = true;
	if (kinds[kind].mount(&wanted) < 0 ||
	    (request_flag(request, "read_only") && make_read_only(wanted.path) < 0))
		return error_errno(err, "cannot mount %s", wanted.path);
	return 0;
}

void mount_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	if (mount_one(request, &err) < 0)
		connection_fail(connection, STATUS_REFUSED, err.message);
	else
		connection_succeed(connection);
}

static int discard_entry(const char *path, const struct stat *file, int type, struct FTW *walk)
{
	(void)file, (void)type, (void)walk;
	return remove(path);
}

void mounts_discard_own(void)
{
	(void)nftw(OWN_MOUNTS, discard_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* If something still holds a file open, the caller's sync has to do. */
void mounts_finish(void)
{
	for (uint64_t disk = 1; disk < VM_MAX_DISKS; disk++)
		(void)mount(NULL, mount_path("disk", disk).text, NULL, MS_REMOUNT | MS_RDONLY,
			    NULL);
	(void)mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
}
