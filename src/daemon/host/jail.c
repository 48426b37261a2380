#include "daemon/host/jail.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"
#include "daemon/host/cgroup.h"
#include "wire/vmm_protocol.h"

/* A VMM's user and group are this plus its pid, so no two that are alive have the same. */
#define FIRST_UID 0x70000000
#define EMPTY_NAMESPACES (CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC)

static const char *const namespace_paths[] = {
	"/proc/self/ns/mnt",
	"/proc/self/ns/net",
	"/proc/self/ns/ipc",
};

/* What this host allows, found out once. */
static struct {
	pthread_once_t probed;
	cap_t no_capabilities;
	bool has_own_user;
	uint64_t clone_flags;
	/*
	 * A VMM can put nothing into these, so all join the same ones, which takes microseconds
	 * where making them takes milliseconds. Only root can: see probe().
	 */
	bool has_shared;
	int shared[ARRAY_SIZE(namespace_paths)];
} jail = { .probed = PTHREAD_ONCE_INIT };

/*
 * A child runs in this process's memory until it execs or exits, and its caller waits meanwhile. So
 * it allocates nothing, and changes its ids by raw system calls: libc's would change every
 * thread's.
 */
struct child {
	bool (*run)(struct child *child); /* Returns false, with errno set, on failure. */
	int program;
	const char *name;
	int socket;

	pid_t pid; /* As the daemon sees it. */
	int failure;
};

static int child_main(void *argument)
{
	struct child *child = argument;
	child->failure = child->run(child) ? 0 : errno;
	return 0;
}

static bool start_child(struct child *child, uint64_t flags, int cgroup)
{
	if (process_vfork(child_main, child, flags, cgroup, &child->pid) < 0)
		return false;
	if (child->failure)
		waitpid(child->pid, NULL, 0);
	errno = child->failure;
	return !child->failure;
}

static bool try_in_child(bool (*run)(struct child *child), uint64_t flags)
{
	struct child child = { run };
	return start_child(&child, flags, -1) && waitpid(child.pid, NULL, 0) > 0;
}

/* In a new mount namespace. Any directory would do to mount on, and /proc is sure to exist. */
static bool empty_the_root(struct child *child)
{
	(void)child;
	return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
	       mount("jail", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
		     "mode=555") == 0 &&
	       chdir("/proc") == 0 && syscall(SYS_pivot_root, ".", ".") == 0 &&
	       umount2(".", MNT_DETACH) == 0;
}

static bool make_shared_namespaces(struct child *child)
{
	bool opened = true;
	for (size_t i = 0; i < ARRAY_SIZE(jail.shared); i++)
		opened &= (jail.shared[i] = open(namespace_paths[i], O_RDONLY | O_CLOEXEC)) >= 0;
	if (opened && empty_the_root(child))
		return true;

	for (size_t i = 0; i < ARRAY_SIZE(jail.shared); i++)
		close_fd(&jail.shared[i]);
	return false;
}

static bool take_own_user(struct child *child)
{
	uid_t id = FIRST_UID + (uid_t)child->pid;
	return syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_setresgid, id, id, id) == 0 &&
	       syscall(SYS_setresuid, id, id, id) == 0;
}

/* Without root, a user namespace gives the right to make the others, but afresh for each VMM. */
static void probe(void)
{
	uint64_t unprivileged = CLONE_NEWUSER | CLONE_NEWPID | EMPTY_NAMESPACES;

	jail.no_capabilities = cap_init();
	jail.has_own_user = try_in_child(take_own_user, 0);
	jail.has_shared = try_in_child(make_shared_namespaces, CLONE_FILES | EMPTY_NAMESPACES);
	if (jail.has_shared)
		jail.clone_flags = CLONE_NEWPID;
	else if (!jail.has_own_user && try_in_child(empty_the_root, unprivileged))
		jail.clone_flags = unprivileged;
}

static bool enter_namespaces(struct child *child)
{
	for (size_t i = 0; jail.has_shared && i < ARRAY_SIZE(jail.shared); i++)
		if (setns(jail.shared[i], 0) < 0)
			return false;
	return !(jail.clone_flags & CLONE_NEWNS) || empty_the_root(child);
}

static bool give_up_rights(struct child *child)
{
	return (!jail.has_own_user || take_own_user(child)) &&
	       cap_set_proc(jail.no_capabilities) == 0 &&
	       prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) == 0;
}

/* The daemon's standard input and output are /dev/null. Its standard error is its log. */
static bool arrange_descriptors(const struct child *child)
{
	return dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 && dup2(child->socket, VMM_START_FD) >= 0 &&
	       close_range(VMM_START_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0;
}

static bool become_vmm(struct child *child)
{
	sigset_t none;
	sigemptyset(&none);

	if (enter_namespaces(child) && give_up_rights(child) && arrange_descriptors(child) &&
	    setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
		execveat(child->program, "", (char *[]){ (char *)child->name, NULL },
			 (char *[]){ NULL }, AT_EMPTY_PATH);
	return false;
}

static int explain(const char *name, struct error *err)
{
	if (errno == EACCES)
		return error_set(err, ENOTSUP, "%s must be executable by every user", name);
	return error_errno(err, "starting %s in its jail", name);
}

int jail_spawn(struct process *process, int program, const char *name, int socket,
	       struct error *err)
{
	struct child child = { become_vmm, program, name, socket };
	auto_fd int dir = -1;
	uint64_t cgroup;

	pthread_once(&jail.probed, probe);
	if (cgroup_create(&cgroup, &dir, err) < 0)
		return error_result(err);

	int result = start_child(&child, jail.clone_flags, dir)
			     ? process_hold_child(process, child.pid, err)
			     : explain(name, err);
	if (result < 0)
		cgroup_remove(cgroup);
	else
		process->cgroup = cgroup;
	return result;
}

int jail_reap(struct process *process)
{
	uint64_t cgroup = process->cgroup;
	int signal = process_reap(process);

	cgroup_remove(cgroup);
	return signal;
}

void jail_end(struct process *process)
{
	process_kill(process);
	jail_reap(process);
}

int jail_check(struct error *err)
{
	pthread_once(&jail.probed, probe);
	if (jail.has_own_user && jail.clone_flags)
		return 0;
	return error_set(err, EPERM,
			 "VMMs are filtered by seccomp, but have %s%s%s; that needs root",
			 jail.has_own_user ? "" : "no user of their own",
			 jail.has_own_user || jail.clone_flags ? "" : " and ",
			 jail.clone_flags ? "" : "no namespaces");
}
