/*
 * Linked into a daemon, this starts its VMMs as ordinary processes. That is for measuring what the
 * jail costs, and for ThreadSanitizer, which needs files. It is never installed.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

#include "daemon/host/cgroup.h"
#include "daemon/host/jail.h"

__typeof__(jail_spawn) __wrap_jail_spawn;
__typeof__(cgroup_init) __wrap_cgroup_init;

struct child {
	int program;
	const char *name;
	int socket;
};

/* Raw calls, since a sanitizer would take this child for its parent. */
static int become_vmm(void *argument)
{
	const struct child *child = argument;
	uint64_t no_signals = 0;

	syscall(SYS_dup3, child->socket, VMM_START_FD, 0);
	syscall(SYS_setsid);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, NULL, sizeof(no_signals));
	return (int)syscall(SYS_execveat, child->program, "", (const char *[]){ child->name, NULL },
			    environ, AT_EMPTY_PATH);
}

int __wrap_jail_spawn(struct process *process, int program, const char *name, int socket,
		      struct error *err)
{
	pid_t pid;
	if (process_vfork(become_vmm, &(struct child){ program, name, socket }, 0, -1, &pid) < 0)
		return error_errno(err, "starting %s", name);
	return process_hold_child(process, pid, err);
}

int __wrap_cgroup_init(const struct store *store, const char *parent, struct error *err)
{
	(void)store, (void)parent, (void)err;
	return 0;
}
