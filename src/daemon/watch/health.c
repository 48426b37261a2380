/* Runs a VM's health check in its guest, at intervals, for as long as the guest is running. */
#include "daemon/vm/agent_client.h"
#include "daemon/vm/events.h"
#include "daemon/vm/visit.h"
#include "daemon/watch/watchers.h"

/* Beyond the check's own timeout, which the agent enforces. */
#define AGENT_DELAY_NS (30 * NS_PER_S)
#define MIN_EARLY_GAP_NS (100 * NS_PER_MS)

/* Keeps the start of the output. Returns whether the command succeeded. */
static int await_exit(int stream, uint64_t deadline, struct health *health, struct error *err)
{
	auto_frame struct frame frame = { 0 };
	struct agent_exit ending;
	size_t used = 0;

	while (frame_receive(stream, &frame, AGENT_MAX_PAYLOAD, deadline, err) == 0) {
		if (frame.type == AGENT_EXIT && frame.size >= sizeof(ending)) {
			memcpy(&ending, frame.payload, sizeof(ending));
			if (ending.flags & AGENT_EXIT_TIMED_OUT)
				return error_set(err, ETIMEDOUT, "the check timed out");
			return ending.status == 0;
		}
		if (frame.type == AGENT_STDOUT || frame.type == AGENT_STDERR) {
			size_t size = MIN(frame.size, sizeof(health->output) - 1 - used);
			memcpy(health->output + used, frame.payload, size);
			used += size;
		}
		if (now_ns() > deadline)
			break;
	}
	return error_set(err, ETIMEDOUT, "the check did not end");
}

/* Ends the visit once the agent has the request, because a check does not keep a VM awake. */
static bool check(struct visit *visit, const struct spec *spec, struct health *health,
		  struct error *err)
{
	struct exec_options options = { .timeout_ms = spec->health.timeout_ns / NS_PER_MS };
	auto_frame struct frame request = agent_exec(spec, spec->health.command, options);
	auto_fd int stream =
		visit->vmm < 0 ? -1 : agent_send_in_background(visit->vmm, &request, err);
	visit_end(visit);

	memset(health->output, 0, sizeof(health->output));
	int result =
		stream < 0 ? stream : agent_await(stream, AGENT_DELAY_NS / NS_PER_S, NULL, err);
	if (result == 0)
		result = await_exit(stream, now_ns() + spec->health.timeout_ns + AGENT_DELAY_NS,
				    health, err);
	if (result < 0)
		(void)snprintf(health->output, sizeof(health->output), "%.500s", err->message);
	return result > 0;
}

/*
 * Failures count as in Docker: one for each interval, and none in the start period. But until a VM
 * is first healthy it is checked more often than that, for at most half the time.
 */
static void judge(const struct health_check *settings, bool passed, uint64_t start,
		  struct health *health, struct check_times *times)
{
	uint64_t end = now_ns(), gap = settings->interval_ns;

	if (passed) {
		health->status = HEALTH_HEALTHY;
		health->failures = 0;
	} else if (health->status != HEALTH_STARTING ||
		   (start >= times->began + settings->start_period_ns &&
		    start >= times->counted + settings->interval_ns)) {
		times->counted = end;
		if (++health->failures >= settings->retries)
			health->status = HEALTH_UNHEALTHY;
	}
	if (health->status == HEALTH_STARTING)
		gap = MIN(gap, settings->start_interval_ns
				       ?: MAX(MAX(end - start, (end - times->began) / 8),
					      MIN_EARLY_GAP_NS));
	times->due = end + gap;
}

/* Returns whether the status has changed. Ignores a check that a pause or an exit cut short. */
static bool publish(struct vm *vm, const struct health *health, struct check_times times)
{
	hold(&vm->lock);
	if (vm->vmm_serial != times.vmm_serial)
		return false;
	vm->checks = times;
	if (vm->state != VM_RUNNING || process_has_exited(&vm->run.vmm))
		return false;

	bool is_news = health->status != vm->health.status;
	vm->health = *health;
	if (is_news)
		waiters_wake(&vm->waiters);
	return is_news;
}

/* Starts a new schedule if the VM has a new VMM. */
static struct check_times current_times(struct vm *vm)
{
	uint64_t now = now_ns();

	hold(&vm->lock);
	if (!vm->checks.due || vm->checks.vmm_serial != vm->vmm_serial)
		vm->checks = (struct check_times){ vm->vmm_serial, now, now,
						   now + (vm->health.status == HEALTH_STARTING
								  ? 0
								  : vm->spec.health.interval_ns) };
	return vm->checks;
}

static void run(struct vm *vm)
{
	struct error err;
	auto_visit struct visit visit = NO_VISIT;

	/* A failure to connect counts as a failed check. */
	visit_begin(&visit, vm, -1, &err);
	if (!visit_is_ready(&visit) || !visit.spec.health.command)
		return;

	auto_spec struct spec spec = spec_share(&visit.spec);
	struct check_times times = current_times(vm);
	struct health health = vm_health(vm);
	uint64_t start = now_ns();
	if (start >= times.due && times.vmm_serial == visit.vmm_serial) {
		judge(&spec.health, check(&visit, &spec, &health, &err), start, &health, &times);
		if (publish(vm, &health, times))
			events_add(vm, health_name(health.status), NULL, -1);
	}
	job_schedule(vm, JOB_HEALTH, times.due);
}

static void changed(struct vm *vm)
{
	if (vm_is_ready(vm) && vm->spec.health.command)
		job_schedule(vm, JOB_HEALTH, current_times(vm).due);
}

const struct watcher health_watcher = { run, changed };
