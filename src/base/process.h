/* Other processes, held by pidfd so that a recycled pid is never signalled. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct process {
	int pidfd; /* -1 for none. */
	pid_t pid;
	/* With the pid, names the process even across restarts of the daemon and of the host. */
	char birth[64];
	uint64_t cgroup; /* Its holder's number for a cgroup that it has to itself, or 0. */
};

#define NO_PROCESS ((struct process){ .pidfd = -1 })

/*
 * Calls `run` in a child that shares this process's memory, and returns once that has exec'd or
 * ended. `flags` are further ones of clone(2), and `cgroup` is a directory to start in, or -1.
 * *pid is set before the child runs. On failure, returns -1 with errno set.
 */
int process_vfork(int (*run)(void *), void *argument, uint64_t flags, int cgroup, pid_t *pid);

/* Takes hold of a child that has just been started, or else kills it. */
int process_hold_child(struct process *process, pid_t pid, struct error *err);

/* Takes hold of a process that another started. Returns false if it has gone. */
bool process_find(struct process *process, pid_t pid, const char *birth);

bool process_has_exited(const struct process *process);
void process_kill(const struct process *process);

/* Waits for it to exit, and lets go of it. Returns the signal that killed it, if known, or 0. */
int process_reap(struct process *process);

/* The CPU time that it has used, or 0 if there is no such process. */
uint64_t process_cpu_ns(pid_t pid);

/* In bytes, the sum of the lines that start with any of `keys` in a file such as /proc/meminfo. */
uint64_t proc_sum_kib(const char *path, const char *const *keys);
