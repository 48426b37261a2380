#include "survey.h"

#include <fcntl.h>
#include <fts.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <linux/magic.h>

#include "base/io.h"
#include "base/util.h"
#include "folders.h"
#include "mounts.h"
#include "support.h"

#define FORK_TIMES "trusted.vmfork.forked"
#define BATCH_SIZE (24 * KIB)
#define FREEZE _IOWR('X', 119, int)
#define THAW _IOWR('X', 120, int)

/* Gathers records into frames of AGENT_STDOUT. Records are far smaller than a frame. */
struct batch {
	int socket;
	struct buffer bytes;
};

static void batch_send(struct batch *batch)
{
	struct error err;
	if (frame_send(batch->socket, AGENT_STDOUT, buffer_bytes(&batch->bytes), batch->bytes.size,
		       &err) < 0)
		_exit(EXIT_FAILURE);
	buffer_consume(&batch->bytes, batch->bytes.size);
}

static void batch_add(struct batch *batch, const void *head, size_t size, const char *text)
{
	buffer_append(&batch->bytes, head, size);
	buffer_append(&batch->bytes, text, strlen(text) + 1);
	if (batch->bytes.size >= BATCH_SIZE)
		batch_send(batch);
}

static int batch_end(struct batch *batch)
{
	if (batch->bytes.size)
		batch_send(batch);
	batch_send(batch);
	return 0;
}

void survey_note_fork(uint64_t before_ns, uint64_t after_ns)
{
	struct agent_fork_times times = { before_ns, after_ns };
	(void)setxattr(mounts_bare_root(), FORK_TIMES, &times, sizeof(times), 0);
}

/* What outlasts a restart, and is not the same folder in every relative. */
static bool is_listed(const char *mount)
{
	struct statfs status;
	return statfs(mount, &status) == 0 && !(status.f_flags & ST_RDONLY) &&
	       (status.f_type == EXT4_SUPER_MAGIC || status.f_type == FUSE_SUPER_MAGIC ||
		status.f_type == OVERLAYFS_SUPER_MAGIC);
}

static uint64_t ns_of(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* Returns whether to look into it. The agent rewrites the three files in /etc. */
static bool list_file(struct batch *batch, const char *path)
{
	struct statx status;

	if (strlen(path) >= PATH_MAX || !strcmp(path, OWN_MOUNTS) || !strcmp(path, "/etc/hosts") ||
	    !strcmp(path, "/etc/hostname") || !strcmp(path, "/etc/resolv.conf") ||
	    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status) <
		    0 ||
	    (status.stx_attributes & STATX_ATTR_MOUNT_ROOT && !is_listed(path)))
		return false;

	struct agent_file file = {
		status.stx_size,
		ns_of(status.stx_mtime),
		ns_of(status.stx_ctime),
		status.stx_mask & STATX_BTIME ? ns_of(status.stx_btime) : 0,
		status.stx_mode,
		status.stx_uid,
		status.stx_gid,
	};
	batch_add(batch, &file, sizeof(file), path);
	return true;
}

int survey_files(int socket, const struct frame *request, struct error *err)
{
	struct batch batch = { socket };
	struct agent_fork_times times = { 0 };

	(void)request;
	(void)getxattr("/", FORK_TIMES, &times, sizeof(times));
	FTS *walk =
		fts_open((char *[]){ "/", NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	if (!walk)
		return error_errno(err, "cannot list the guest's files");
	if (frame_send(socket, AGENT_OK, &times, sizeof(times), err) < 0)
		return 0;

	for (FTSENT *entry; (entry = fts_read(walk));)
		if (entry->fts_level > 0 && entry->fts_info != FTS_DP &&
		    !list_file(&batch, entry->fts_path))
			fts_set(walk, entry, FTS_SKIP);
	return batch_end(&batch);
}

static void list_process(struct batch *batch, int proc, const char *pid)
{
	char stat[1024], command[4096];
	unsigned long long user, system;
	struct agent_process process = { 0 };
	struct stat status;
	auto_fd int dir = openat(proc, pid, O_PATH), file = openat(dir, "stat", O_RDONLY);
	auto_fd int words = openat(dir, "cmdline", O_RDONLY);

	/* Kernel threads and zombies have no words. */
	ssize_t size = read(words, command, sizeof(command) - 1);
	if (size <= 0 || fstat(dir, &status) < 0 || !pread_text(file, stat, sizeof(stat)) ||
	    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote it. */
	    sscanf(strrchr(stat, ')'), ") %*c %u %*d %*d %*d %*d %*u %*u %*u %*u %*u %llu %llu",
		   &process.parent, &user, &system) != 3)
		return;
	for (ssize_t i = 0; i < size - 1; i++)
		command[i] = command[i] ?: ' ';
	command[size] = '\0';

	process.pid = (uint32_t)strtoul(pid, NULL, 10);
	process.uid = status.st_uid;
	process.cpu_ms = (user + system) * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
	if ((pid_t)process.pid != getpid() && (pid_t)process.pid != getppid() &&
	    !folders_have_process((pid_t)process.pid))
		batch_add(batch, &process, sizeof(process), command);
}

int survey_processes(int socket, const struct frame *request, struct error *err)
{
	struct batch batch = { socket };
	auto_dir DIR *proc = opendir("/proc");

	(void)request;
	if (!proc)
		return error_errno(err, "cannot list the guest's processes");
	if (frame_send(socket, AGENT_OK, NULL, 0, err) < 0)
		return 0;
	for (const struct dirent *entry; (entry = readdir(proc));)
		if (parse_number(entry->d_name, INT32_MAX, &(uint64_t){ 0 }))
			list_process(&batch, dirfd(proc), entry->d_name);
	return batch_end(&batch);
}

int survey_freeze(int socket, const struct frame *request, struct error *err)
{
	auto_fd int root = open("/", O_RDONLY | O_CLOEXEC);

	(void)request;
	if (ioctl(root, FREEZE, 0) < 0)
		return error_errno(err, "cannot freeze the guest's root file system");
	if (frame_send(socket, AGENT_OK, NULL, 0, err) == 0)
		(void)wait_for(socket, POLLIN, NO_DEADLINE);
	(void)ioctl(root, THAW, 0);
	return 0;
}
