/*
 * An operation is one piece of work that changes the store or a VM, for a client or for a watcher.
 * It has one deadline for the guests that it waits for, and another thread can cancel it. The
 * daemon exits only once no operation is in progress.
 *
 * Each thread has at most one current operation, on which the functions here act. In a thread that
 * has none, nothing is ever cancelled. Cancelling hangs up the thread's `cancel_fd`.
 */
#pragma once

#include <sys/queue.h>

#include "base/cancel.h"
#include "base/json.h"
#include "base/loop.h"

struct operation {
	const char *name;  /* Shown on the VMs that it has acquired. A literal, or NULL. */
	uint64_t limit_ns; /* How long it waits for guests; 0 for the default. */
	json_t *warnings;  /* An array for operation_warn(), or NULL. */

	/* Private. */
	uint64_t deadline;
	const char *cancelled; /* The reason, or NULL. */
	int pipe[2];	       /* Cancelling closes the end for writing. */
	int guarded;
	struct watch client;
	bool is_replying;
	LIST_ENTRY(operation) link;
};

/*
 * Makes `operation` the current one. Fails with EAGAIN while the daemon is stopping. Unless
 * `client` is -1, the operation is cancelled when that socket hangs up.
 */
int operation_begin(struct operation *operation, int client, struct error *err);

/* For a watcher, which has nobody to refuse: waits instead while the daemon is stopping. */
void operation_begin_background(struct operation *operation);

/* Only the reply is left, for which a stopping daemon waits a second at most. */
void operation_begin_reply(void);

/* Does nothing if it has not begun. */
void operation_end(struct operation *operation);
#define auto_operation __attribute__((cleanup(operation_end)))

/* The current operation, or NULL. A helper thread joins that of the thread it works for. */
struct operation *operation_current(void);
void operation_join(struct operation *operation);

/* `reason` is a literal that completes "cancelled because ...". The first reason stands. */
void operation_cancel(struct operation *operation, const char *reason);

/* Fails with ECANCELED, and the reason, if the operation has been cancelled. */
int operation_check(struct error *err);

/* Waits until `fd` is readable. Returns 0, or -ETIMEDOUT at `deadline`, or -ECANCELED. */
int operation_wait(int fd, uint64_t deadline);

/* Has a cancellation shut `socket` down, which ends any call that blocks on it. -1 undoes this. */
void operation_guard(int socket);

/*
 * The now_ns() time by which guests must have answered. The limit runs from the first call, so that
 * copying a large disk does not count against it. The other two functions start it anew.
 */
uint64_t operation_deadline(unsigned *limit_s);
void operation_restart_deadline(void);
void operation_set_limit(uint64_t limit_ns);

/* Adds a sentence to the `warnings` of the client's result. */
void operation_warn(const char *text);

/*
 * Refuses new operations, gives those in progress a moment, cancels the rest and waits for them.
 * The caller then either exits or calls operations_resume(). A second caller waits for that.
 */
void operations_stop(void);
void operations_resume(void);
