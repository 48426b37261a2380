/* vm.hibernate, vm.wake, and daemon.stop, which can hibernate every VM first. */
#include "daemon/api/call.h"
#include "daemon/host/parallel.h"
#include "daemon/ops/hibernate.h"

static int hibernate_if_live(struct vm *vm, struct error *err)
{
	if (vm_is_live(vm) && hibernate(vm, NULL, err) < 0)
		return error_wrap(err, "cannot hibernate %s", vm->name);
	return 0;
}

int method_hibernate(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_started(vm, "hibernate", err) < 0 || hibernate_if_live(vm, err) < 0)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}

int method_wake(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_started(vm, "wake", err) < 0 || hibernate_wake(vm, err) < 0)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}

struct shutdown {
	struct daemon *daemon;
	const json_t *vms;
	bool failed;
	struct error *err;
};

/* One that fails does not keep the others from being saved. */
static int hibernate_listed(void *context, size_t index, struct error *err)
{
	struct shutdown *job = context;
	const char *id = json_string_value(json_object_get(json_array_get(job->vms, index), "id"));
	auto_acquired struct vm *vm = registry_find(job->daemon, id, err);

	if (vm && call_acquire_found(&vm, err) == 0 && hibernate_if_live(vm, err) < 0) {
		daemon_log("%s", err->message);
		if (!__atomic_exchange_n(&job->failed, true, __ATOMIC_RELAXED))
			*job->err = *err;
	}
	return 0;
}

static int hibernate_all(struct daemon *daemon, struct error *err)
{
	struct error ignored;
	auto_json json_t *vms = lifecycle_list(daemon, false, err);
	struct shutdown job = { daemon, vms, !vms, err };

	parallel_for(json_array_size(vms), hibernate_listed, &job, &ignored);
	return job.failed ? error_result(err) : 0;
}

int method_daemon_stop(struct call *call, struct error *err)
{
	/* With the gate shut, no call and no packet starts a VM again. It stays so until the exit.
	 */
	if (param_flag(call, "hibernate")) {
		pthread_rwlock_wrlock(&call->daemon->exit_gate);
		if (hibernate_all(call->daemon, err) < 0) {
			pthread_rwlock_unlock(&call->daemon->exit_gate);
			return error_wrap(err, "the daemon goes on");
		}
		call->shut_exit_gate = true;
	}
	call->result = json_pack("{si}", "pid", getpid());
	call->stop_daemon = true;
	return 0;
}
