#include "daemon/watch/restart.h"

#include "base/io.h"
#include "daemon/api/call.h"

/* Docker's: the delay doubles, until a run has lasted. */
#define FIRST_DELAY_NS (100 * NS_PER_MS)
#define MAX_DELAY_NS (60 * NS_PER_S)
#define LASTING_RUN_NS (10 * NS_PER_S)

static void set_restarts(struct vm *vm, struct restarts restarts)
{
	pthread_mutex_lock(&vm->daemon->lock);
	vm->restarts = restarts;
	pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
}

static bool is_due(const struct vm *vm)
{
	return vm->restarts.due && vm->restarts.due <= now_ns();
}

static void restart(struct vm *vm)
{
	struct error err;
	struct restarts restarts = vm->restarts;
	restarts.count++;
	restarts.due = 0;
	restarts.last_at = now_ns();

	/* It counts as restarting until it runs. */
	int result = run_again(vm, NULL, &err);
	set_restarts(vm, restarts);
	if (result < 0) {
		vm_log(vm, "cannot restart: %s", err.message);
		restart_schedule(vm);
	} else if (vm_save(vm, &err) < 0) {
		vm_log(vm, "%s", err.message);
	}
}

static void *await_restart(void *argument)
{
	struct error ignored;
	struct vm *vm = argument;
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	while (vm->listed && vm->restarts.due && !is_due(vm))
		thread_wait_until(&daemon->changed, &daemon->lock, vm->restarts.due);
	pthread_mutex_unlock(&daemon->lock);

	pthread_rwlock_rdlock(&daemon->exit_gate);
	if (call_acquire_found(&vm, &ignored) == 0 && is_due(vm) && vm_has_ended(vm))
		restart(vm);
	vm_release(&vm);
	pthread_rwlock_unlock(&daemon->exit_gate);
	return NULL;
}

static bool is_wanted(const struct vm *vm)
{
	const struct restart_policy *policy = &vm->spec.restart;
	bool has_failed = vm->run.state == VM_FAILED || vm->run.exit_code > 0;

	if (vm->run.stop_requested || !vm->listed)
		return false;
	return policy->always || (policy->on_failure && has_failed &&
				  (!policy->limit || vm->restarts.count < policy->limit));
}

void restart_schedule(struct vm *vm)
{
	struct error err;
	struct restarts restarts = vm->restarts;
	if (!is_wanted(vm))
		return;

	bool has_lasted = now_ns() - restarts.last_at > LASTING_RUN_NS;
	restarts.delay_ns = has_lasted || !restarts.delay_ns
				    ? FIRST_DELAY_NS
				    : MIN(2 * restarts.delay_ns, MAX_DELAY_NS);
	restarts.due = now_ns() + restarts.delay_ns;
	set_restarts(vm, restarts);

	struct vm *reference = vm_ref(vm);
	if (thread_start(await_restart, reference, &err) < 0) {
		vm_log(vm, "cannot restart: %s", err.message);
		vm_unref(&reference);
	}
}

void restart_cancel(struct vm *vm)
{
	set_restarts(vm, (struct restarts){ 0 });
}

bool restart_await(struct vm *vm, int client)
{
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	uint64_t due = vm->listed ? vm->restarts.due : 0;
	while (due && vm->restarts.due == due && vm->listed && wait_for(client, 0, 0) < 0)
		pthread_cond_wait(&daemon->changed, &daemon->lock);
	bool goes_on = vm->listed && (due || !vm_has_ended(vm));
	pthread_mutex_unlock(&daemon->lock);
	return goes_on && wait_for(client, 0, 0) < 0;
}
