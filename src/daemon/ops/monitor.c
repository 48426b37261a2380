#include "daemon/ops/monitor.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/jail.h"
#include "daemon/vm/events.h"
#include "daemon/vm/network.h"
#include "daemon/vm/registry.h"
#include "daemon/watch/guest_fork.h"
#include "daemon/watch/health.h"
#include "daemon/watch/idle.h"
#include "daemon/watch/restart.h"
#include "wire/vmm_protocol.h"

#define EXIT_TIMEOUT_S 3
#define AUTO_REMOVED_KEPT 64

bool monitor_await_exit(const struct process *vmm)
{
	return vmm->pidfd < 0 ||
	       wait_for(vmm->pidfd, POLLIN, now_ns() + EXIT_TIMEOUT_S * NS_PER_S) == 0;
}

void monitor_read_exit(struct vm_run *run, int dir)
{
	bool lacked_memory = cgroup_ran_out_of_memory(run->vmm.cgroup);
	int signal = jail_reap(&run->vmm);

	struct vmm_exit record = { 0 };
	auto_fd int fd = openat(dir, FILE_EXIT, O_RDONLY | O_CLOEXEC);
	bool recorded = fd >= 0 && read_full(fd, &record, sizeof(record)) == 0;
	bool clean = recorded ? record.reason == VMM_EXIT_POWER_OFF : run->stop_requested;

	run->state = clean ? VM_STOPPED : VM_FAILED;
	run->exit_code = recorded && record.exit_status >= 0 ? record.exit_status & 0xff : -1;
	run->awaits_identity = false;
	if (clean)
		run->error[0] = '\0';
	else if (recorded)
		(void)snprintf(run->error, sizeof(run->error), "%.255s", record.message);
	else if (lacked_memory)
		copy_text(run->error, "its VMM was killed at the limit of --host-memory");
	else if (signal)
		(void)snprintf(run->error, sizeof(run->error),
			       "its VMM was killed by signal %d (%s)", signal, sigdescr_np(signal));
	else
		(void)snprintf(run->error, sizeof(run->error),
			       "its VMM is gone: it was killed, or the host restarted");
}

/* Others may use the pidfd for as long as they see it, so it is unpublished before it is closed. */
static struct vm_run take_run(struct vm *vm)
{
	struct vm_run run = vm->run, without = vm->run;
	without.vmm = NO_PROCESS;
	vm_set_run(vm, &without);
	return run;
}

int monitor_remove(struct vm *vm, struct error *err)
{
	struct store *store = &vm->daemon->store;

	if (!vm_has_ended(vm)) {
		struct vm_run run = take_run(vm);
		jail_end(&run.vmm);
		run.state = VM_STOPPED;
		vm_set_run(vm, &run);
	}
	if (store_remove(store, store->vms, vm->id, err) < 0 && err->code != ENOENT)
		return error_result(err);
	registry_remove(vm);
	return 0;
}

static int auto_remove(struct vm *vm, struct error *err)
{
	struct daemon *daemon = vm->daemon;
	json_t *description = vm_describe(vm);

	pthread_mutex_lock(&daemon->lock);
	json_array_append_new(daemon->auto_removed, description);
	if (json_array_size(daemon->auto_removed) > AUTO_REMOVED_KEPT)
		json_array_remove(daemon->auto_removed, 0);
	pthread_mutex_unlock(&daemon->lock);
	return monitor_remove(vm, err);
}

void monitor_settle(struct vm *vm)
{
	if (!vm_is_live(vm) || !process_has_exited(&vm->run.vmm))
		return;

	struct error err;
	auto_fd int dir = vm_open_dir(vm, &err);
	struct vm_run run = take_run(vm);
	monitor_read_exit(&run, dir);
	vm_remove_ram(dir);
	(void)unlinkat(dir, FILE_CONTROL, 0);
	network_disconnect(vm);
	vm_set_run(vm, &run);
	events_note_state(vm);

	if (run.state == VM_FAILED && !__atomic_load_n(&vm->is_doomed, __ATOMIC_RELAXED))
		vm_log(vm, "failed: %s", run.error);
	if ((vm->auto_remove ? auto_remove(vm, &err) : vm_save(vm, &err)) < 0)
		vm_log(vm, "%s", err.message);
	restart_schedule(vm);
}

struct watcher {
	struct vm *vm;
	int pidfd;
};

static void *watch(void *argument)
{
	auto_free struct watcher *watcher = argument;
	struct error ignored;

	/* A clone that outlives its first second gets its record synced; see vm_write_record(). */
	if (wait_for(watcher->pidfd, POLLIN, now_ns() + NS_PER_S) < 0) {
		auto_fd int dir = vm_open_dir(watcher->vm, &ignored);
		auto_fd int record = openat(dir, FILE_RECORD, O_RDONLY | O_CLOEXEC);
		(void)fsync(record);
	}

	wait_for(watcher->pidfd, POLLIN, NO_DEADLINE);
	close(watcher->pidfd);
	if (vm_acquire(watcher->vm, &ignored) == 0) {
		monitor_settle(watcher->vm);
		vm_release(&watcher->vm);
	}
	vm_unref(&watcher->vm);
	return NULL;
}

/* Without a watcher, the next call that acquires the VM settles it. */
static void start_watcher(struct vm *vm)
{
	struct error err;
	struct watcher *watcher = malloc(sizeof(*watcher));
	if (!watcher)
		return;

	*watcher = (struct watcher){ vm_ref(vm), fcntl(vm->run.vmm.pidfd, F_DUPFD_CLOEXEC, 0) };
	if (watcher->pidfd < 0)
		error_format_errno(&err, "duplicating a descriptor");
	else if (thread_start(watch, watcher, &err) == 0)
		return;

	vm_log(vm, "is not watched: %s", err.message);
	close_fd(&watcher->pidfd);
	vm_unref(&watcher->vm);
	free(watcher);
}

void monitor_watch(struct vm *vm)
{
	start_watcher(vm);
	guest_fork_serve(vm);
	idle_watch(vm);
	health_watch(vm);
}

struct lesson {
	struct vm *learners[2];
	pid_t pid;
	uint64_t address;
	uint64_t size;
	int delay_ms;
};

static void *learn(void *argument)
{
	auto_free struct lesson *lesson = argument;
	poll(NULL, 0, lesson->delay_ms);
	struct working_set set = working_set_observe(lesson->pid, lesson->address, lesson->size);

	for (size_t i = 0; i < ARRAY_SIZE(lesson->learners) && lesson->learners[i]; i++) {
		struct vm *vm = lesson->learners[i];
		pthread_mutex_lock(&vm->daemon->lock);
		if (set.count > 0)
			vm->working_set = set;
		pthread_mutex_unlock(&vm->daemon->lock);
		vm_unref(&vm);
	}
	return NULL;
}

void monitor_learn_working_set(struct vm *vm, struct vm *parent, const struct vm_run *run,
			       uint64_t memory, int delay_ms)
{
	struct error ignored;
	struct lesson *lesson = malloc(sizeof(*lesson));
	if (!lesson)
		return;

	*lesson = (struct lesson){
		.learners = { vm_ref(vm), parent ? vm_ref(parent) : NULL },
		.pid = run->vmm.pid,
		.address = run->ram_address,
		.size = memory,
		.delay_ms = delay_ms,
	};
	if (thread_start(learn, lesson, &ignored) < 0)
		learn(lesson);
}
