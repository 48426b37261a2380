#include "folders.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/util.h"
#include "folder/client.h"
#include "folder/replay.h"
#include "user.h"

static struct folder {
	uint64_t index;
	pid_t pid;
} *folders;
static size_t count;

struct mount_path folder_path(uint64_t index)
{
	return mount_path("folder", index);
}

static _Noreturn void run_client(int fuse, int listener, uint64_t index, mode_t type,
				 const char *self)
{
	struct error ignored; /* The main command then fails for the same reason. */
	struct user user = { 0 };

	/* The listener's number is the higher. */
	close_range(STDERR_FILENO + 1, (unsigned)fuse - 1, 0);
	close_range((unsigned)fuse + 1, (unsigned)listener - 1, 0);
	close_range((unsigned)listener + 1, ~0U, 0);
	setsid();
	prctl(PR_SET_NAME, "vmfork-folder");
	/* With this, systemd's last round of killing passes it over. */
	program_invocation_name[0] = '@';
	(void)write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000");
	user_resolve(self, &user, &ignored);

	client = (struct client){ fuse, user.uid, user.gid };
	nodes_init(type);
	remote_init(listener, changes_notice);
	replay_start(folder_path(index).text);
	set_urgent(true);
	calls_serve();
}

/* A client can only lower it, from 128 KiB. */
static void raise_read_ahead(const char *path)
{
	char setting[64], kib[16];
	struct statx top;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &top) < 0)
		return;
	(void)snprintf(setting, sizeof(setting), "/sys/class/bdi/%u:%u/read_ahead_kb",
		       top.stx_dev_major, top.stx_dev_minor);
	(void)snprintf(kib, sizeof(kib), "%u", FOLDER_MAX_DATA >> 10);
	(void)write_setting(AT_FDCWD, setting, kib);
}

static int mount_fuse(const char *path, mode_t type, struct error *err)
{
	char options[128];
	auto_fd int fuse = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (fuse < 0)
		return error_errno(err, "shared folders need FUSE in the guest's kernel");

	(void)snprintf(options, sizeof(options),
		       "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions",
		       fuse, type);
	if (ensure_mount_point(path, S_ISDIR(type)) < 0 ||
	    mount("vmfork", path, "fuse.vmfork", MS_NOSUID | MS_NODEV | MS_NOATIME, options) < 0)
		return error_errno(err, "cannot mount a shared folder");
	raise_read_ahead(path);
	return take_fd(&fuse);
}

/* The client sends no signal as it exits, and so wait(2) does not count it as a child. */
static int start(const char *field, struct error *err)
{
	char *rest;
	uint64_t index = strtoull(field, &rest, 10);
	if (strlen(rest) < strlen(":d:"))
		return error_set(err, EINVAL, "the request has a malformed folder");

	mode_t type = rest[1] == 'd' ? S_IFDIR : S_IFREG;
	auto_fd int fuse = mount_fuse(folder_path(index).text, type, err);
	if (fuse < 0)
		return fuse;
	auto_fd int listener = listen_on_vsock(FOLDER_FIRST_PORT + (unsigned)index);
	pid_t pid = listener < 0 ? -1 : (pid_t)syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
	if (pid < 0)
		return error_errno(err, "cannot start a shared folder");
	if (pid == 0)
		run_client(fuse, listener, index, type, rest + strlen(":d:"));

	folders = reallocate(folders, (count + 1) * sizeof(*folders));
	folders[count++] = (struct folder){ index, pid };
	return 0;
}

int folders_start(const struct frame *request, struct error *err)
{
	for (const char *field = NULL; (field = frame_next(request, "folder", field));)
		if (start(field, err) < 0)
			return error_result(err);
	return 0;
}

bool folders_have_process(pid_t pid)
{
	for (size_t i = 0; i < count; i++)
		if (folders[i].pid == getsid(pid))
			return true;
	return false;
}

/* A client takes requests in order, and passes this one to its server. */
static void ask_each_server(void)
{
	struct statfs ignored;

	for (size_t i = 0; i < count; i++)
		(void)statfs(folder_path(folders[i].index).text, &ignored);
}

void folders_flush(void)
{
	if (count)
		sync();
	ask_each_server();
}

/* A client meets its new server in the first round, and empties its caches before the second. */
void folders_handle_renewal(struct connection *connection, const struct frame *request)
{
	struct error err;

	ask_each_server();
	ask_each_server();
	if (folders_start(request, &err) < 0)
		connection_fail(connection, STATUS_REFUSED, err.message);
	else
		connection_succeed(connection);
}
