#include "folder/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/fs.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/util.h"

#define MAX_MEMORY (4 * GIB)

static const int allowed[] = {
	/* clang-format off */
	SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(sendmsg), SCMP_SYS(poll), SCMP_SYS(ppoll),
	SCMP_SYS(openat), SCMP_SYS(openat2), SCMP_SYS(close), SCMP_SYS(fchdir), SCMP_SYS(lseek),
	SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(pwritev2), SCMP_SYS(ftruncate),
	SCMP_SYS(fsync), SCMP_SYS(fdatasync), SCMP_SYS(fstat), SCMP_SYS(newfstatat),
	SCMP_SYS(fstatfs), SCMP_SYS(getdents64), SCMP_SYS(readlinkat), SCMP_SYS(mkdirat),
	SCMP_SYS(mknodat), SCMP_SYS(symlinkat), SCMP_SYS(linkat), SCMP_SYS(renameat),
	SCMP_SYS(renameat2), SCMP_SYS(unlinkat), SCMP_SYS(fchmod), SCMP_SYS(fchmodat),
	SCMP_SYS(fchownat), SCMP_SYS(utimensat), SCMP_SYS(fgetxattr), SCMP_SYS(lgetxattr),
	SCMP_SYS(fsetxattr), SCMP_SYS(lsetxattr), SCMP_SYS(inotify_add_watch),
	SCMP_SYS(brk), SCMP_SYS(mmap), SCMP_SYS(munmap), SCMP_SYS(getrandom),
	SCMP_SYS(clock_gettime), SCMP_SYS(restart_syscall), SCMP_SYS(exit_group),
	/* clang-format on */
};

/* Each with the one second argument that it may have. */
static const struct {
	int call;
	unsigned long command;
} commands[] = {
	{ SCMP_SYS(fcntl), F_GETFL },
	{ SCMP_SYS(fcntl), F_SETFD },
	{ SCMP_SYS(fcntl), F_OFD_SETLKW },
	{ SCMP_SYS(ioctl), FICLONE },
};

static int keep_capabilities(const char *text)
{
	cap_t set = cap_from_text(text);
	int result = set ? cap_set_proc(set) : -1;
	cap_free(set);
	return result;
}

static int write_own(const char *path, const char *text)
{
	auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}

static int map_self(const char *path, unsigned id)
{
	char line[32];
	(void)snprintf(line, sizeof(line), "%u %u 1", id, id);
	return write_own(path, line);
}

/* CAP_SYS_ADMIN is kept a moment longer, for hosts that refuse user namespaces to users. */
static int leave_root(const struct peer *user)
{
	if (setgroups(user->group_count, user->groups) < 0 || setgid(user->gid) < 0)
		return -1;
	if (user->uid == 0)
		return 0;
	return prctl(PR_SET_KEEPCAPS, 1) ?: setuid(user->uid) ?: keep_capabilities("cap_sys_admin=ep");
}

/*
 * In a namespace that maps this user alone, capabilities reach only the user's own files. That lets
 * the guest's root write a file of mode 0444, as the user could after a chmod.
 */
static int enter_namespace(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 ||
	    write_own("/proc/self/setgroups", "deny") < 0)
		return -1;
	return map_self("/proc/self/uid_map", uid) ?: map_self("/proc/self/gid_map", gid);
}

/* A call that is not allowed fails rather than kills: the C library probes for features. */
static int filter_calls(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int result = filter ? 0 : -ENOMEM;

	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(allowed); i++)
		result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(commands); i++)
		result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, commands[i].call, 1,
					  SCMP_A1(SCMP_CMP_EQ, commands[i].command));
	result = result ?: seccomp_load(filter);
	seccomp_release(filter);
	errno = -result;
	return result;
}

int confine(const struct peer *user, int root, struct error *err)
{
	if (geteuid() == 0 && leave_root(user) < 0)
		return error_errno(err, "becoming user %u", user->uid);
	if (geteuid() != 0 && enter_namespace() < 0)
		return error_errno(err, "sharing a folder needs a user namespace, and making one");
	if (fchdir(root) < 0 || chroot(".") < 0)
		return error_errno(err, "entering the folder");
	if (keep_capabilities("cap_dac_override,cap_fowner,cap_chown=ep") < 0 ||
	    prctl(PR_SET_DUMPABLE, 0) < 0 ||
	    setrlimit(RLIMIT_AS, &(struct rlimit){ MAX_MEMORY, MAX_MEMORY }) < 0 ||
	    filter_calls() < 0)
		return error_errno(err, "confining the folder's server");
	return 0;
}
