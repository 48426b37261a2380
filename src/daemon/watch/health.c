#include "daemon/watch/health.h"

#include "base/io.h"
#include "daemon/host/vmm_client.h"
#include "daemon/vm/agent_client.h"
#include "daemon/vm/events.h"
#include "daemon/vm/registry.h"

/* Beyond the check's own timeout, which the agent enforces. */
#define AGENT_DELAY_NS (30 * NS_PER_S)
#define MIN_EARLY_GAP_NS (100 * NS_PER_MS)
#define HANG_UP_CHECK_S 10

struct checker {
	struct vm *vm;
	struct process vmm; /* Only as a name: the pidfd is the VM's. */
	struct spec spec;
};

struct health health_get(const struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	struct health health = vm->health;
	pthread_mutex_unlock(&vm->daemon->lock);
	return health;
}

void health_set(struct vm *vm, const struct health *health)
{
	pthread_mutex_lock(&vm->daemon->lock);
	vm->health = *health;
	pthread_mutex_unlock(&vm->daemon->lock);
}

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

static bool check(const struct spec *spec, int dir, struct health *health)
{
	struct error err;
	auto_json json_t *options =
		json_pack("{sI}", "timeout_ms", (json_int_t)(spec->health.timeout_ns / NS_PER_MS));
	auto_frame struct frame request = agent_exec(spec, spec->health.command, options);
	memset(health->output, 0, sizeof(health->output));

	auto_fd int vmm = vmm_connect(dir, &err);
	auto_fd int stream = vmm < 0 ? vmm : agent_send_in_background(vmm, &request, &err);
	close_fd(&vmm);
	int result =
		stream < 0 ? stream : agent_await(stream, AGENT_DELAY_NS / NS_PER_S, NULL, &err);
	if (result == 0)
		result = await_exit(stream, now_ns() + spec->health.timeout_ns + AGENT_DELAY_NS,
				    health, &err);
	if (result < 0)
		(void)snprintf(health->output, sizeof(health->output), "%.500s", err.message);
	return result > 0;
}

/* A check that was cut short by a pause or by the VMM's end says nothing. Under the lock. */
static bool can_judge(const struct checker *checker)
{
	const struct vm *vm = checker->vm;
	return vm_has_vmm(vm, &checker->vmm) && vm->run.state == VM_RUNNING && !vm->starting &&
	       !vm->run.stop_requested && !process_has_exited(&vm->run.vmm);
}

static void publish(const struct checker *checker, const struct health *health)
{
	struct vm *vm = checker->vm;

	pthread_mutex_lock(&vm->daemon->lock);
	bool is_news = can_judge(checker) && health->status != vm->health.status;
	if (can_judge(checker))
		vm->health = *health;
	if (is_news)
		pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
	if (is_news && health->status != HEALTH_STARTING)
		events_add(vm, health->status == HEALTH_HEALTHY ? "healthy" : "unhealthy", NULL);
}

/*
 * Failures count as in Docker: one for each interval, and none in the start period. But until a VM
 * is first healthy it is asked more often than that, for at most half the time.
 */
static void *watch(void *argument)
{
	auto_free struct checker *checker = argument;
	const struct health_check *settings = &checker->spec.health;
	uint64_t began = now_ns(), counted = began, due = began;
	struct error err;

	if (health_get(checker->vm).status != HEALTH_STARTING)
		due += settings->interval_ns;
	for (;;) {
		auto_fd int dir = vm_open_dir_when_ready(checker->vm, &checker->vmm, due, &err);
		if (dir < 0 && err.code == EHOSTDOWN)
			break;

		uint64_t start = now_ns();
		struct health health = health_get(checker->vm);
		bool is_starting = health.status == HEALTH_STARTING;
		if (check(&checker->spec, dir, &health)) {
			health.status = HEALTH_HEALTHY;
			health.failures = 0;
		} else if (!is_starting || (start >= began + settings->start_period_ns &&
					    start >= counted + settings->interval_ns)) {
			counted = now_ns();
			if (++health.failures >= settings->retries)
				health.status = HEALTH_UNHEALTHY;
		}
		publish(checker, &health);

		uint64_t end = now_ns(), gap = settings->interval_ns;
		if (health.status == HEALTH_STARTING)
			gap = MIN(gap, settings->start_interval_ns
					       ? settings->start_interval_ns
					       : MAX(MAX(end - start, (end - began) / 8),
						     MIN_EARLY_GAP_NS));
		due = end + gap;
	}
	spec_free(&checker->spec);
	vm_unref(&checker->vm);
	return NULL;
}

void health_watch(struct vm *vm)
{
	struct error err;
	if (!vm->spec.health.command)
		return;

	struct checker *checker = malloc(sizeof(*checker));
	if (checker) {
		*checker = (struct checker){ vm_ref(vm), vm->run.vmm, spec_share(&vm->spec) };
		if (thread_start(watch, checker, &err) == 0)
			return;
		spec_free(&checker->spec);
		vm_unref(&checker->vm);
		free(checker);
	}
	vm_log(vm, "has no health check: out of memory or threads");
}

static int explain_end(struct vm *vm, struct error *err)
{
	struct error ignored;
	auto_json json_t *description = vm_describe(vm);
	auto_fd int dir = vm_open_dir(vm, &ignored);
	auto_json json_t *tail = vm_log_tail(dir);
	const json_t *exit_code = json_object_get(description, "exit_code");

	char how[32] = "stopped";
	if (json_is_integer(exit_code))
		(void)snprintf(how, sizeof(how), "exited with %lld", json_integer_value(exit_code));
	return error_set(err, EHOSTDOWN, "%s %s before it was healthy\n%s", vm->name, how,
			 json_string_value(tail));
}

int health_await(struct vm *vm, int client, struct error *err)
{
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	while (vm->spec.health.command && !vm_has_ended(vm) &&
	       vm->health.status == HEALTH_STARTING && wait_for(client, 0, 0) < 0)
		thread_wait_until(&daemon->changed, &daemon->lock,
				  now_ns() + HANG_UP_CHECK_S * NS_PER_S);
	bool has_ended = vm_has_ended(vm), has_check = vm->spec.health.command;
	struct health health = vm->health;
	pthread_mutex_unlock(&daemon->lock);

	if (has_ended)
		return explain_end(vm, err);
	if (has_check && health.status != HEALTH_HEALTHY)
		return error_set(err, EBUSY, "%s is unhealthy: its check has failed %u times\n%s",
				 vm->name, health.failures, health.output);
	return 0;
}
