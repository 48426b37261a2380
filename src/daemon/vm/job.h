/*
 * A VM's background work. A job costs no thread until it is due, then runs on a thread of its own,
 * and never twice at once. The layers above supply the code, as a table of watchers.
 */
#pragma once

#include "daemon/vm/vm.h"

struct watcher {
	/* The job. It may run early or needlessly, so it checks for itself what is due. */
	void (*run)(struct vm *vm);
	/* Called with the VM acquired, after its state or spec has changed. May be NULL. */
	void (*changed)(struct vm *vm);
};

/* `table` is indexed by enum job_kind. Call before there is any VM. */
void jobs_init(const struct watcher *const *table);

/* A VM has jobs from the first of these calls until the second. */
int jobs_open(struct vm *vm, struct error *err);
void jobs_close(struct vm *vm);

/* Has the job run at the now_ns() time `due`, unless it is due sooner. Takes the VM's mutex. */
void job_schedule(struct vm *vm, enum job_kind kind, uint64_t due);

/* These take an acquired VM. The first has JOB_EXIT run when `pidfd`, unless that is -1, exits. */
void jobs_watch_vmm(struct vm *vm, int pidfd);
void jobs_notify(struct vm *vm);
