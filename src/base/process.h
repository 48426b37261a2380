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
};

#define NO_PROCESS ((struct process){ .pidfd = -1 })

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
