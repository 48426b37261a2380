/* Other processes, held by pidfd so that a recycled pid is never signalled. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct process {
	int pidfd; /* -1 for none. */
	pid_t pid;
	/*
	 * The host's boot id and the process's start time. With the pid, this identifies the
	 * process even across restarts of the daemon and of the host.
	 */
	char birth[64];
	uint64_t cgroup; /* The caller's number for the process's own cgroup, or 0 for none. */
};

#define NO_PROCESS ((struct process){ .pidfd = -1 })

/*
 * Calls `run` in a child that shares this process's memory, and returns once the child has exec'd
 * or exited. `flags` are additional clone(2) flags. `cgroup` is the directory of a cgroup for the
 * child to start in, or -1. *pid is set before the child runs. On failure, returns -1 with errno
 * set. To simply run a program, use base/spawn.h.
 */
int process_vfork(int (*run)(void *), void *argument, uint64_t flags, int cgroup, pid_t *pid);

/* Fills `process` for a child that has just been started. On failure, kills and reaps the child. */
int process_hold_child(struct process *process, pid_t pid, struct error *err);

/* Fills `process` for a process that is not our child. Returns false if the process has gone. */
bool process_find(struct process *process, pid_t pid, const char *birth);

bool process_has_exited(const struct process *process);
void process_kill(const struct process *process);

/*
 * Waits for the process to exit, and closes its pidfd. Returns the signal that killed the process,
 * if known, or else 0.
 */
int process_reap(struct process *process);

/* The CPU time that the process has used, or 0 if there is no such process. */
uint64_t process_cpu_ns(pid_t pid);

/* In bytes, the sum of the lines that start with any of `keys` in a file such as /proc/meminfo. */
uint64_t proc_sum_kib(const char *path, const char *const *keys);
