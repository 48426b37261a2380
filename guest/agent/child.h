/* Forks and reaps the agent's children, and the orphans that it adopts. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

struct child {
	/* `status` is the child's own, or 128 + the signal that ended it. */
	void (*on_exit)(void *owner, unsigned int status);
	void *owner;
	pid_t pid;
	LIST_ENTRY(child) link;
};

/* As fork(), into the control group `cgroup` unless that is -1. */
pid_t child_fork(struct child *child, int cgroup);

/* In the child: sheds the agent's signal mask, OOM protection and descriptors but 0-2 and `keep`.
 */
void child_leave_agent(int keep);

void children_reap(void);
bool children_remain(void);
