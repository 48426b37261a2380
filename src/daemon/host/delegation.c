#include "daemon/host/delegation.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/tool.h"
#include "base/util.h"

#define SLICE "machine.slice"
/* A cgroup that hands controllers down can hold no process itself. */
#define SLEEPER "sleeper"
#define REMOVAL_MS 2000
#define POLL_MS 5

static char path[128];

bool delegation_is_needed(void)
{
	return geteuid() == 0 && access("/run/systemd/system", F_OK) == 0;
}

/* Returns its pid, or 0 if the file lists no process. */
static pid_t read_process(int dir, const char *file)
{
	char text[32];
	auto_fd int fd = openat(dir, file, O_RDONLY | O_CLOEXEC);
	return pread_text(fd, text, sizeof(text)) ? (pid_t)strtol(text, NULL, 10) : 0;
}

/* At shutdown the order is reversed, so its VMs are hibernated before it is stopped. */
static int start_service(const char *name, struct error *err)
{
	const char *const argv[] = {
		/* clang-format off */
		"systemd-run", "--quiet", "--collect", "--unit", name, "--slice", SLICE,
		"--service-type=exec", "--description=The VMs of a vmfork store",
		"-pDelegate=yes", "-pTasksMax=infinity", "-pBefore=vmfork-hibernate.service",
		"/bin/sleep", "infinity", NULL,
		/* clang-format on */
	};
	return tool_run(NULL, &(struct tool){ argv }, err) < 0
		       ? error_wrap(err, "asking systemd for a cgroup")
		       : 0;
}

const char *delegation_begin(const char *name, struct error *err)
{
	(void)snprintf(path, sizeof(path), CGROUP_ROOT "/" SLICE "/%s.service", name);
	if (access(path, F_OK) < 0 && start_service(name, err) < 0)
		return NULL;

	auto_fd int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	pid_t sleeper = read_process(dir, "cgroup.procs");
	(void)mkdirat(dir, SLEEPER, 0755);
	auto_fd int target = openat(dir, SLEEPER "/cgroup.procs", O_WRONLY | O_CLOEXEC);
	if (target < 0 || (sleeper > 0 && dprintf(target, "%d", sleeper) < 0)) {
		error_format_errno(err, "preparing %s", path);
		return NULL;
	}
	return path;
}

/*
 * Not by `systemctl stop`, which at shutdown would wait for the unit that is waiting for this
 * daemon. The cgroup must be gone before the next daemon looks for it.
 */
void delegation_end(void)
{
	auto_fd int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	pid_t sleeper = read_process(dir, SLEEPER "/cgroup.procs");

	if (sleeper <= 0 || kill(sleeper, SIGTERM) < 0)
		return;
	for (int ms = 0; ms < REMOVAL_MS && access(path, F_OK) == 0; ms += POLL_MS)
		poll(NULL, 0, POLL_MS);
}
