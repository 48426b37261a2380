/* The life of one command's process: its start, its time limit and its end. */
#pragma once

#include "child.h"
#include "loop.h"
#include "wire/frame.h"

struct command {
	/* The owner zeroes the rest and sets these. on_start(), if any, follows a good execve(). */
	void (*on_start)(void *owner);
	void (*on_end)(void *owner);
	void *owner;

	/* For on_end(), which may free or reuse the command. */
	unsigned int status;
	bool timed_out;
	char failure[4096]; /* Why it never started; otherwise empty. */

	struct child child;
	struct cgroup *cgroup;
	struct watch report;
	struct timer timeout;
};

/* Starts what an AGENT_EXEC request describes. `stdio` stay the caller's; -1 is /dev/null. */
int command_start(struct command *command, const struct frame *request, const int stdio[3],
		  struct error *err);

/* Kills it with all its descendants. */
void command_kill(struct command *command);
