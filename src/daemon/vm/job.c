#include "daemon/vm/job.h"

#include <sys/timerfd.h>

#include "daemon/host/monitor.h"

static const struct watcher *const *watchers;

void jobs_init(const struct watcher *const *table)
{
	watchers = table;
}

/* Under the VM's mutex. */
static void set_timer(struct vm *vm)
{
	uint64_t next = 0;

	for (const struct job *job = vm->jobs; job < vm->jobs + JOB_KINDS; job++)
		if (job->due && !job->is_running && (!next || job->due < next))
			next = job->due;
	struct itimerspec once = { .it_value = { (time_t)(next / NS_PER_S),
						 (long)(next % NS_PER_S) } };
	timerfd_settime(vm->timer.fd, TFD_TIMER_ABSTIME, &once, NULL);
}

static void *run_job(void *argument)
{
	struct job *job = argument;
	auto_vm struct vm *vm = job->vm;

	watchers[job - vm->jobs]->run(vm);
	hold(&vm->lock);
	job->is_running = false;
	set_timer(vm);
	return NULL;
}

static void on_timer(struct watch *watch, uint32_t events)
{
	(void)events;
	struct error ignored; /* A job that gets no thread is tried again in a second. */
	struct vm *vm = container_of(watch, struct vm, timer);
	uint64_t now = now_ns();

	hold(&vm->lock);
	for (struct job *job = vm->jobs; job < vm->jobs + JOB_KINDS; job++) {
		if (!job->due || job->due > now || job->is_running)
			continue;
		job->vm = vm_ref(vm);
		job->is_running = thread_start(run_job, job, &ignored) == 0;
		job->due = job->is_running ? 0 : now + NS_PER_S;
		if (!job->is_running)
			vm_unref(&job->vm);
	}
	set_timer(vm);
}

int jobs_open(struct vm *vm, struct error *err)
{
	vm->timer = (struct watch){ timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), on_timer };
	if (vm->timer.fd < 0)
		return error_errno(err, "making a timer");
	return monitor_add(&vm->timer, EPOLLIN, err);
}

void jobs_close(struct vm *vm)
{
	monitor_remove(&vm->timer);
	hold(&vm->lock);
	close_fd(&vm->timer.fd);
}

void job_schedule(struct vm *vm, enum job_kind kind, uint64_t due)
{
	hold(&vm->lock);
	if (vm->jobs[kind].due && vm->jobs[kind].due <= due)
		return;
	vm->jobs[kind].due = due;
	set_timer(vm);
}

static void on_vmm_exit(struct watch *watch, uint32_t events)
{
	(void)events;
	job_schedule(container_of(watch, struct vm, vmm_watch), JOB_EXIT, now_ns());
}

/* If this fails, the next operation that acquires the VM finds that the VMM has exited. */
void jobs_watch_vmm(struct vm *vm, int pidfd)
{
	struct error err;

	if (pidfd == vm->vmm_watch.fd)
		return;
	if (vm->vmm_watch.fd >= 0)
		monitor_remove(&vm->vmm_watch);
	vm->vmm_watch = (struct watch){ pidfd, on_vmm_exit };
	if (pidfd >= 0 && monitor_add(&vm->vmm_watch, EPOLLIN | EPOLLONESHOT, &err) < 0)
		vm_log(vm, "is not watched: %s", err.message);
}

void jobs_notify(struct vm *vm)
{
	for (size_t kind = 0; kind < JOB_KINDS; kind++)
		if (watchers[kind]->changed)
			watchers[kind]->changed(vm);
}
