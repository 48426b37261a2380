#include "launch.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "child.h"
#include "support.h"
#include "user.h"

static int take_streams(const int stdio[3], bool tty, struct error *err)
{
	for (int fd = 0; fd < 3; fd++) {
		int source = stdio[fd] >= 0 ? stdio[fd] : open("/dev/null", O_RDWR | O_CLOEXEC);
		if (source < 0 || dup2(source, fd) < 0)
			return error_errno(err, "cannot set up the command's streams");
	}
	if (setsid() < 0 || (tty && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
		return error_errno(err, "cannot start the command's session");
	return 0;
}

static int become_user(const struct user *user, const int stdio[3], struct error *err)
{
	/* Opening /dev/stdout checks the permissions of the pipe or terminal behind it. */
	for (int fd = 0; fd < 3; fd++)
		if (user->uid != 0 && stdio[fd] >= 0 && fchown(fd, user->uid, (gid_t)-1) < 0)
			return error_errno(err, "cannot give the command its streams");

	if (setgroups(user->group_count, user->groups) < 0 || setgid(user->gid) < 0 ||
	    setuid(user->uid) < 0)
		return error_errno(err, "cannot become user %u:%u", user->uid, user->gid);
	return 0;
}

static int set_limits(const struct frame *request, struct error *err)
{
	for (const char *text = NULL; (text = frame_next(request, "rlimit", text));) {
		char *rest;
		struct rlimit limit;
		int resource = (int)strtol(text, &rest, 10);
		limit.rlim_cur = strtoull(rest, &rest, 10);
		limit.rlim_max = strtoull(rest, &rest, 10);
		if (setrlimit(resource, &limit) < 0)
			return error_errno(err, "cannot set the ulimit%s", rest);
	}
	return 0;
}

static int add_command_dir(void)
{
	const char *path = getenv("PATH");
	if (!path || strstr(path, COMMAND_DIR))
		return 0;

	auto_free char *longer = allocate(strlen(path) + sizeof(":" COMMAND_DIR));
	stpcpy(stpcpy(longer, path), ":" COMMAND_DIR);
	return setenv("PATH", longer, true);
}

static int set_environment(const struct frame *request, const struct user *user, bool tty,
			   struct error *err)
{
	char hostname[HOST_NAME_MAX + 1] = "";
	(void)gethostname(hostname, sizeof(hostname));

	const char *defaults[][2] = {
		{ "PATH", DEFAULT_PATH }, { "HOSTNAME", hostname },	    { "HOME", user->home },
		{ "USER", user->name },	  { "TERM", tty ? "xterm" : NULL },
	};
	int failed = clearenv();
	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		if (defaults[i][1])
			failed |= setenv(defaults[i][0], defaults[i][1], true);
	for (const char *pair = NULL; (pair = frame_next(request, "env", pair));)
		failed |= putenv((char *)pair);
	if (request_flag(request, "allow_fork"))
		failed |= add_command_dir();
	return failed ? error_errno(err, "cannot set the command's environment") : 0;
}

static int prepare(const struct frame *request, const int stdio[3], int report, struct error *err)
{
	bool tty = request_flag(request, "tty");
	if (take_streams(stdio, tty, err) < 0)
		return error_result(err);
	child_leave_agent(report);

	struct user user;
	if (user_resolve(request_text(request, "user"), &user, err) < 0 ||
	    set_limits(request, err) < 0 || become_user(&user, stdio, err) < 0 ||
	    set_environment(request, &user, tty, err) < 0)
		return error_result(err);

	const char *cwd = request_text(request, "cwd");
	if (cwd[0] && chdir(cwd) < 0)
		return error_errno(err, "cannot enter the working directory %s", cwd);
	return 0;
}

static char **arguments(const struct frame *request)
{
	size_t count = 0;
	for (const char *arg = NULL; (arg = frame_next(request, "arg", arg));)
		count++;

	char **argv = allocate((count + 1) * sizeof(*argv));
	for (size_t i = 0; i < count; i++)
		argv[i] = (char *)frame_next(request, "arg", i > 0 ? argv[i - 1] : NULL);
	return argv;
}

/* These return only on failure, with the exit status for it. */
static int run_file(const char *path, char **argv, struct error *err)
{
	execve(path, argv, environ);
	int cause = errno;

	if (cause == ENOENT && access(path, F_OK) == 0)
		error_format(err, cause,
			     "cannot run %s: the guest lacks its #! interpreter or dynamic loader, "
			     "or its first line ends in CRLF",
			     path);
	else
		error_format(err, cause, "cannot run %s: %s", path, strerror(cause));
	return cause == ENOENT || cause == ENOTDIR ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
}

/* Not execvp(), which would hand a file that is no program to /bin/sh. */
static int run_from_path(const char *name, char **argv, struct error *err)
{
	const char *search = getenv("PATH");
	if (!search)
		search = DEFAULT_PATH;
	int status = STATUS_NOT_FOUND;
	error_format(err, ENOENT, "cannot run \"%s\": not found in the guest's PATH (%s)", name,
		     search);

	for (const char *dir = search;; dir++) {
		int length = (int)strcspn(dir, ":");
		char path[PATH_MAX];
		struct stat file;

		int size = snprintf(path, sizeof(path), "%.*s/%s", MAX(length, 1),
				    length > 0 ? dir : ".", name);
		if (size < (int)sizeof(path) && stat(path, &file) == 0 && !S_ISDIR(file.st_mode)) {
			status = run_file(path, argv, err);
			if (err->code != EACCES)
				return status;
		}
		dir += length;
		if (*dir == '\0')
			return status;
	}
}

void launch(const struct frame *request, const int stdio[3], int report)
{
	struct error err;
	int status = STATUS_REFUSED;

	if (prepare(request, stdio, report, &err) == 0) {
		const char *name = request_text(request, "arg");
		char **argv = arguments(request);
		status = strchr(name, '/') ? run_file(name, argv, &err)
					   : run_from_path(name, argv, &err);
	}
	(void)write_full(report, err.message, strlen(err.message));
	_exit(status);
}
