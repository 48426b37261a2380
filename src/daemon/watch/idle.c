#include "daemon/watch/idle.h"

#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"

#define LOOKS_PER_TIMEOUT 8
#define MIN_INTERVAL_NS (100 * NS_PER_MS)
#define MAX_INTERVAL_NS (10 * NS_PER_S)
#define BUSY_CPU_PERCENT 10
#define RETRY_NS (60 * NS_PER_S)

struct look {
	uint64_t at;
	pid_t pid;
	uint64_t cpu_ns;
	uint64_t activity;
	bool is_quiet; /* It runs, and has no client. */
};

/* Sleeps until the next look is due. Returns the timeout, or 0 once there is nothing to watch. */
static uint64_t await_look(struct vm *vm, struct look *look)
{
	struct daemon *daemon = vm->daemon;
	uint64_t timeout;

	pthread_mutex_lock(&daemon->lock);
	while ((timeout = vm->link.tqe_prev && vm_is_live(vm) ? vm->spec.idle_timeout_ns : 0)) {
		uint64_t due = look->at + MIN(MAX(timeout / LOOKS_PER_TIMEOUT, MIN_INTERVAL_NS),
					      MAX_INTERVAL_NS);
		if (vm->acquired || vm->run.state != VM_RUNNING)
			pthread_cond_wait(&daemon->changed, &daemon->lock);
		else if (now_ns() < due)
			thread_wait_until(&daemon->changed, &daemon->lock, due);
		else
			break;
	}
	vm->has_idle_watcher = timeout > 0;
	look->pid = vm->run.vmm.pid;
	pthread_mutex_unlock(&daemon->lock);
	return timeout;
}

static void take_look(const struct vm *vm, struct look *look)
{
	struct error ignored; /* One that does not answer is not idle. */
	struct vmm_reply reply = { 0 };
	auto_fd int vmm = vm_connect(vm, &ignored);

	look->is_quiet = vmm >= 0 && vmm_do(vmm, VMM_STATUS, &reply, &ignored) == 0 &&
			 !reply.paused && reply.clients == 0;
	look->activity = reply.activity;
	look->cpu_ns = process_cpu_ns(look->pid);
	look->at = now_ns();
}

/* Looks that are far apart had a pause between them, which is not time spent idle. */
static bool was_idle(const struct look *before, const struct look *after, uint64_t timeout)
{
	uint64_t elapsed = after->at - before->at;

	return before->is_quiet && after->is_quiet && before->pid == after->pid &&
	       before->activity == after->activity && elapsed < MAX(timeout / 2, NS_PER_S) &&
	       after->cpu_ns - before->cpu_ns < elapsed / 100 * BUSY_CPU_PERCENT;
}

static int hibernate_if_unchanged(struct vm *watched, const struct look *look, struct error *err)
{
	pthread_rwlock_t *exit_gate = &watched->daemon->exit_gate;
	struct vm *vm = vm_ref(watched);
	int result = 0;

	pthread_rwlock_rdlock(exit_gate);
	if (call_acquire_found(&vm, err) == 0 && vm->run.state == VM_RUNNING &&
	    vm->run.vmm.pid == look->pid && vm->spec.idle_timeout_ns)
		result = hibernate(vm, &look->activity, err);
	vm_release(&vm);
	pthread_rwlock_unlock(exit_gate);
	return result == -EAGAIN || result == -EHOSTDOWN ? 0 : result;
}

static void *watch(void *argument)
{
	auto_vm struct vm *vm = argument;
	struct look look = { 0 }, before = { 0 };
	uint64_t idle_since = 0, not_before = 0;
	struct error err;

	for (uint64_t timeout; (timeout = await_look(vm, &look)); before = look) {
		take_look(vm, &look);
		if (!was_idle(&before, &look, timeout))
			idle_since = look.at;
		if (look.at - idle_since < timeout || look.at < not_before)
			continue;

		look.is_quiet = false;
		if (hibernate_if_unchanged(vm, &look, &err) < 0) {
			vm_log(vm, "cannot hibernate, though idle: %s", err.message);
			not_before = now_ns() + RETRY_NS;
		}
	}
	return NULL;
}

void idle_watch(struct vm *vm)
{
	struct error err;

	pthread_mutex_lock(&vm->daemon->lock);
	if (vm->spec.idle_timeout_ns && !vm->has_idle_watcher) {
		vm->has_idle_watcher = thread_start(watch, vm, &err) == 0;
		vm->references += vm->has_idle_watcher;
	}
	pthread_mutex_unlock(&vm->daemon->lock);
}
