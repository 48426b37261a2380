#include "boot.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/util.h"
#include "cgroup.h"
#include "folders.h"
#include "forks.h"
#include "hostname.h"
#include "identity.h"
#include "mounts.h"
#include "network.h"
#include "root.h"
#include "signals.h"
#include "support.h"

static bool booted;

bool boot_done(void)
{
	return booted;
}

static int raise_limits(struct error *err)
{
	/* The hard limit is fs.nr_open. The soft one spares programs that close every number. */
	const struct rlimit files = { .rlim_cur = 65536, .rlim_max = 1048576 };
	if (setrlimit(RLIMIT_NOFILE, &files) < 0)
		return error_errno(err, "cannot raise the guest's limit on open files");
	return 0;
}

static int set_sysctls(const struct frame *request, struct error *err)
{
	for (const char *pair = NULL; (pair = frame_next(request, "sysctl", pair));) {
		char path[256];
		int length = (int)strcspn(pair, "=");
		(void)snprintf(path, sizeof(path), "/proc/sys/%.*s", length, pair);
		for (char *dot = path; (dot = strchr(dot, '.'));)
			*dot = '/';
		if (write_setting(AT_FDCWD, path, pair + length + (pair[length] == '=')) < 0)
			return error_errno(err, "cannot set the sysctl %s", pair);
	}
	return 0;
}

/* Without udev, systemd's boot waits 90 seconds for a console device to start a getty on. */
static int set_init_environment(void)
{
	if (access("/usr/lib/systemd/systemd-udevd", F_OK) < 0 &&
	    access("/lib/systemd/systemd-udevd", F_OK) < 0 &&
	    setenv("SYSTEMD_GETTY_AUTO", "0", false) < 0)
		return -1;
	return setenv("PATH", DEFAULT_PATH, false);
}

/* Returns only on failure, with errno set. */
static void exec_init(const char *path)
{
	sigset_t none;
	sigset_t blocked;
	sigemptyset(&none);

	sigprocmask(SIG_SETMASK, &none, &blocked);
	if (set_init_environment() == 0)
		execl(path, path, NULL);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
}

/*
 * Returns 0 in a child, which is the agent from then on. The child waits for the outcome of
 * execve(), so that PID 1 is still the agent, and can report it, if that fails.
 */
static int hand_over_to_init(const char *path, struct error *err)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot create a pipe in the guest");
	auto_fd int reader = ends[0];
	auto_fd int writer = ends[1];

	pid_t pid = fork();
	if (pid < 0)
		return error_errno(err, "cannot create a process in the guest");
	if (pid > 0) {
		set_urgent(false);
		exec_init(path);
		error_format_errno(err, "cannot run %s as the guest's init", path);
		kill(pid, SIGKILL);
		set_urgent(true);
		return error_result(err);
	}

	char byte;
	close_fd(&writer);
	(void)read_full(reader, &byte, 1);

	set_urgent(true);
	signals_watch();
	if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
	    write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000") < 0)
		return error_errno(err, "cannot keep the agent running beside %s", path);
	return 0;
}

static int boot(const struct frame *request, struct error *err)
{
	if (booted)
		return error_set(err, EBUSY, "the guest has already booted");

	/* While the initramfs can still be reached. */
	auto_fd int program = open_tree(AT_FDCWD, AGENT_PATH, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	hostname_add_hosts(request);
	if (root_mount(request_flag(request, "keep_run"), err) < 0 || cgroups_init(err) < 0 ||
	    raise_limits(err) < 0 || network_start(request, err) < 0 ||
	    set_sysctls(request, err) < 0 || identity_take(request, err) < 0 ||
	    folders_start(request, err) < 0)
		return error_result(err);
	/* The image may have been committed from a VM that had mounts. */
	if (request_flag(request, "new"))
		mounts_discard_own();
	forks_install(program);
	forks_take_identity(request);

	const char *directory = request_text(request, "directory");
	if (directory[0] && ensure_directories(directory) < 0)
		return error_errno(err, "cannot create the working directory %s", directory);
	booted = true;
	return 0;
}

void boot_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	if (boot(request, &err) < 0)
		connection_fail(connection, STATUS_REFUSED, err.message);
	else
		connection_succeed(connection);
}

void init_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	if (hand_over_to_init(request_text(request, "path"), &err) < 0)
		connection_fail(connection, STATUS_REFUSED, err.message);
	else
		connection_succeed(connection);
}
