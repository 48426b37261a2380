/* Reaches a store's daemon, starting it on demand. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/spawn.h"
#include "base/util.h"
#include "lib/store.h"
#include "wire/daemon_protocol.h"

#define DAEMON_PROGRAM "vmforkd"

/* The daemon beside the running executable, or else its bare name, for a search of PATH. */
static const char *find_daemon(char path[static PATH_MAX])
{
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof(DAEMON_PROGRAM));
	char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
	if (!slash)
		return DAEMON_PROGRAM;
	memcpy(slash + 1, DAEMON_PROGRAM, sizeof(DAEMON_PROGRAM));
	return access(path, X_OK) == 0 ? path : DAEMON_PROGRAM;
}

static int try_connect(const struct vmfork_store *store)
{
	auto_fd int dir = open(store->dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? -1 : unix_connect(dir, DAEMON_SOCKET, SOCK_STREAM | SOCK_NONBLOCK);
}

static int explain_failed_start(const struct vmfork_store *store, int output, struct error *err)
{
	char said[2048] = "";
	if (pread(output, said, sizeof(said) - 1, 0) <= 0)
		return error_set(err, ECONNREFUSED, "vmforkd did not start: see %s/%s", store->dir,
				 DAEMON_LOG);
	return error_set(err, ECONNREFUSED, "%.*s", (int)strcspn(said, "\n"), said);
}

static int start_and_connect(const struct vmfork_store *store, struct error *err)
{
	/* Unlike a pipe, this can be read after the exit, whoever else still holds it. */
	auto_fd int output = memfd_create("vmforkd-output", MFD_CLOEXEC);
	if (output < 0)
		return error_errno(err, "starting vmforkd");

	char path[PATH_MAX];
	const char *argv[] = { find_daemon(path), "--store", store->dir, "--detach", NULL };
	pid_t pid = spawn_start(&(struct spawn){ argv, (const char *const *)environ, output, output,
						 .is_detached = true });
	if (pid < 0 && errno == ENOENT)
		return error_set(err, ECONNREFUSED,
				 "vmforkd is neither beside this program nor on PATH: install it");
	if (pid < 0)
		return error_errno(err, "starting %s", argv[0]);

	/* The caller may reap children itself, so the socket is the verdict and not the status. */
	(void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	int connection = try_connect(store);
	return connection < 0 ? explain_failed_start(store, output, err) : connection;
}

int store_connect(const struct vmfork_store *store, bool may_start, struct error *err)
{
	int connection = try_connect(store);
	if (connection >= 0)
		return connection;
	if (errno == EACCES)
		return error_set(err, EACCES,
				 "no permission to use the store %s: "
				 "run as its owner, or choose another with VMFORK_STORE",
				 store->dir);
	if (errno != ENOENT && errno != ECONNREFUSED)
		return error_errno(err, "connecting to the store %s", store->dir);
	if (!may_start)
		return error_set(err, ECONNREFUSED,
				 "no daemon serves the store %s: run `vmctl daemon start`",
				 store->dir);
	return start_and_connect(store, err);
}
