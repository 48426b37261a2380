#include "scratch.h"

#include <ftw.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/spawn.h"
#include "base/util.h"
#include "output.h"
#include "terminal.h"

char *scratch_create(const char *purpose)
{
	const char *parent = getenv("TMPDIR");
	auto_free char *path =
		format_text("%s/vmctl-%s-XXXXXX", parent && *parent ? parent : "/var/tmp", purpose);
	if (mkdtemp(path))
		return take_ptr(path);
	report("cannot make %s: %s; set TMPDIR to another place", path, strerror(errno));
	return NULL;
}

static int unlock_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)walk;
	return type == FTW_D || type == FTW_DNR ? chmod(path, 0700) : 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

void scratch_remove(char **path)
{
	if (!*path)
		return;
	nftw(*path, unlock_entry, 2, FTW_PHYS | FTW_MOUNT);
	nftw(*path, remove_entry, 2, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
	free(take_ptr(*path));
}

int await_child(pid_t pid)
{
	auto_fd int pidfd = pidfd_open(pid, 0);
	struct pollfd fds[] = { { pidfd, POLLIN }, { signals_fd(), POLLIN } };
	while (pidfd >= 0 && !fds[0].revents && !signals_interruption())
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0)
			signals_next();
	if (signals_interruption())
		kill(pid, SIGTERM);

	int status = -1;
	(void)TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return status;
}

int run_program(const char *const *argv, int output)
{
	/* A descriptor may be named on the command line, as in -f <(...). */
	pid_t pid = spawn_start(&(struct spawn){ argv, (const char *const *)environ, output,
						 STDERR_FILENO, .inherits_fds = true });
	if (pid < 0)
		return fail("cannot run %s: %s; is it installed?", argv[0], strerror(errno));

	int status = await_child(pid);
	if (signals_interruption())
		return FAILED;
	return status == 0 ? 0 : fail("%s %s failed; its reason is above", argv[0], argv[1]);
}
