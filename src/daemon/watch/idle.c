/* Hibernates a VM that has been idle for its spec's timeout. docs/hibernation.md defines idle. */
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/vm/visit.h"
#include "daemon/watch/watchers.h"

#define SAMPLES_PER_TIMEOUT 8
#define MIN_INTERVAL_NS (100 * NS_PER_MS)
#define MAX_INTERVAL_NS (10 * NS_PER_S)
#define BUSY_CPU_PERCENT 10
#define RETRY_NS (60 * NS_PER_S)

static void schedule(struct vm *vm, uint64_t timeout)
{
	uint64_t interval =
		MIN(MAX(timeout / SAMPLES_PER_TIMEOUT, MIN_INTERVAL_NS), MAX_INTERVAL_NS);
	job_schedule(vm, JOB_IDLE, now_ns() + interval);
}

/* Returns the VM's timeout, or 0 if it has none or is not running. */
static uint64_t take_sample(struct vm *vm, struct idle_sample *sample)
{
	struct error ignored; /* A VMM that does not answer is not idle. */
	struct vmm_reply reply = { 0 };
	auto_visit struct visit visit = NO_VISIT;

	sample->is_quiet = visit_begin(&visit, vm, -1, &ignored) == 0 &&
			   visit.state == VM_RUNNING &&
			   vmm_do(visit.vmm, VMM_STATUS, &reply, &ignored) == 0 && !reply.paused &&
			   reply.clients == 0;
	sample->vmm_serial = visit.vmm_serial;
	sample->activity = reply.activity;
	sample->cpu_ns = process_cpu_ns(visit.pid);
	sample->at = now_ns();
	return visit.state == VM_RUNNING ? visit.spec.idle_timeout_ns : 0;
}

/* Samples that are far apart had a pause between them, which is not time spent idle. */
static bool was_idle(const struct idle_sample *before, const struct idle_sample *after,
		     uint64_t timeout)
{
	uint64_t elapsed = after->at - before->at;

	return before->is_quiet && after->is_quiet && before->vmm_serial == after->vmm_serial &&
	       before->activity == after->activity && elapsed < MAX(timeout / 2, NS_PER_S) &&
	       after->cpu_ns - before->cpu_ns < elapsed / 100 * BUSY_CPU_PERCENT;
}

static int hibernate_if_unchanged(struct vm *found, const struct idle_sample *sample,
				  struct error *err)
{
	auto_operation struct operation operation = { "vm.hibernate" };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, err);

	if (!vm || vm->state != VM_RUNNING || vm->vmm_serial != sample->vmm_serial ||
	    !vm->spec.idle_timeout_ns)
		return 0;
	int result = hibernate(vm, &sample->activity, err);
	return result == -EAGAIN || result == -EHOSTDOWN || result == -ECANCELED ? 0 : result;
}

static void run(struct vm *vm)
{
	struct error err;
	struct idle_sample before = vm->idle, *sample = &vm->idle;
	uint64_t timeout = take_sample(vm, sample);
	if (!timeout)
		return;

	if (!was_idle(&before, sample, timeout))
		sample->idle_since = sample->at;
	if (sample->at - sample->idle_since >= timeout && sample->at >= sample->retry_at) {
		sample->is_quiet = false;
		if (hibernate_if_unchanged(vm, sample, &err) < 0) {
			vm_log(vm, "is idle, but %s", err.message);
			sample->retry_at = now_ns() + RETRY_NS;
		}
	}
	schedule(vm, timeout);
}

static void changed(struct vm *vm)
{
	if (vm->state == VM_RUNNING && vm->spec.idle_timeout_ns)
		schedule(vm, vm->spec.idle_timeout_ns);
}

const struct watcher idle_watcher = { run, changed };
