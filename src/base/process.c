#include "base/process.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "arch/calls.h"
#include "base/io.h"
#include "base/util.h"

#define STAT_START_TIME_FIELD 22
#define CHILD_STACK_SIZE (32 * KIB)

int process_vfork(int (*run)(void *), void *argument, uint64_t flags, int cgroup, pid_t *pid)
{
	_Alignas(16) char stack[CHILD_STACK_SIZE];

	flags |= CLONE_VM | CLONE_VFORK | CLONE_PARENT_SETTID;
	struct clone_args args = {
		.flags = flags | CLONE_INTO_CGROUP,
		.parent_tid = (uintptr_t)pid,
		.exit_signal = SIGCHLD,
		.stack = (uintptr_t)stack,
		.stack_size = sizeof(stack),
		.cgroup = (uint64_t)cgroup,
	};
	/* Containers often forbid clone3(). */
	long result = cgroup < 0 ? clone_and_call(SYS_clone, flags | SIGCHLD,
						  args.stack + args.stack_size, pid, run, argument)
				 : clone_and_call(SYS_clone3, (uintptr_t)&args, sizeof(args), pid,
						  run, argument);
	if (result < 0)
		errno = (int)-result;
	return result < 0 ? -1 : 0;
}

static bool read_text(const char *path, char *text, size_t size)
{
	auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
	return pread_text(fd, text, size);
}

/* The host's boot id and the process's start time. */
static bool read_birth(struct process *process)
{
	char path[32], stat[1024], boot_id[37];
	(void)snprintf(path, sizeof(path), "/proc/%d/stat", process->pid);
	if (!read_text(path, stat, sizeof(stat)) ||
	    !read_text("/proc/sys/kernel/random/boot_id", boot_id, sizeof(boot_id)))
		return false;

	const char *field = strrchr(stat, ')'); /* The end of the second. */
	for (int i = 2; field && i < STAT_START_TIME_FIELD; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return false;
	(void)snprintf(process->birth, sizeof(process->birth), "%s/%llu", boot_id,
		       strtoull(field, NULL, 10));
	return true;
}

int process_hold_child(struct process *process, pid_t pid, struct error *err)
{
	struct process child = { .pidfd = pidfd_open(pid, 0), .pid = pid };
	if (child.pidfd < 0 || !read_birth(&child)) {
		error_format_errno(err, "taking hold of a new process");
		close_fd(&child.pidfd);
		kill(pid, SIGKILL);
		waitpid(pid, NULL, 0);
		return error_result(err);
	}
	*process = child;
	return 0;
}

bool process_find(struct process *process, pid_t pid, const char *birth)
{
	/* The pidfd first: if the birth matches afterwards, it is the pidfd of that process. */
	struct process found = { .pidfd = pidfd_open(pid, 0), .pid = pid };
	if (found.pidfd < 0 || !read_birth(&found) || strcmp(found.birth, birth) != 0) {
		close_fd(&found.pidfd);
		return false;
	}
	*process = found;
	return true;
}

bool process_has_exited(const struct process *process)
{
	return process->pidfd < 0 || wait_for(process->pidfd, POLLIN, 0) == 0;
}

void process_kill(const struct process *process)
{
	if (process->pidfd >= 0)
		pidfd_send_signal(process->pidfd, SIGKILL, NULL, 0);
}

int process_reap(struct process *process)
{
	siginfo_t info = { 0 };

	if (process->pidfd >= 0) {
		/* waitid() alone will not wait for a process that an earlier daemon started. */
		wait_for(process->pidfd, POLLIN, NO_DEADLINE);
		waitid(P_PIDFD, (id_t)process->pidfd, &info, WEXITED);
		close(process->pidfd);
	}
	*process = NO_PROCESS;
	return info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED ? info.si_status : 0;
}

uint64_t process_cpu_ns(pid_t pid)
{
	clockid_t clock;
	struct timespec used;

	if (!pid || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		return 0;
	return (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
}

uint64_t proc_sum_kib(const char *path, const char *const *keys)
{
	auto_file FILE *file = fopen(path, "re");
	char line[256];
	uint64_t sum = 0;

	while (file && fgets(line, sizeof(line), file))
		for (const char *const *key = keys; *key; key++)
			if (strncmp(line, *key, strlen(*key)) == 0)
				sum += strtoull(line + strlen(*key), NULL, 10) * KIB;
	return sum;
}
