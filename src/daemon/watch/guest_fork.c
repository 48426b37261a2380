/*
 * Forks that a guest asks for. For a VM with allow_fork, this job holds an AGENT_SERVE_FORKS
 * request open. Every VM that the guests of one family make has the same key, which is how they are
 * counted.
 */
#include <poll.h>

#include "base/io.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/counters.h"
#include "daemon/vm/visit.h"
#include "daemon/watch/watchers.h"

/* The guest is untrusted: these bound how long it holds its VM, and the work that it causes. */
#define REPLY_TIMEOUT_S 30
#define FIRST_DELAY_NS (100 * NS_PER_MS)
#define MAX_DELAY_NS (60 * NS_PER_S)
#define LOG_INTERVAL_NS (60 * NS_PER_S)

static void complain(struct vm *vm, const struct error *err)
{
	if (now_ns() < vm->fork_retries.quiet_until)
		return;
	vm->fork_retries.quiet_until = now_ns() + LOG_INTERVAL_NS;
	vm_log(vm, "cannot fork itself: %.500s", err->message);
}

/* Sends a frame, and receives the agent's AGENT_OK. */
static int exchange(int stream, uint32_t type, const char *text, struct frame *reply,
		    struct error *err)
{
	if (agent_tell(stream, type, text, err) < 0)
		return error_result(err);
	return agent_receive(stream, REPLY_TIMEOUT_S, reply, NULL, err);
}

/* The daemon's own errors name paths and other things that are not the guest's to know. */
static int fork_for_guest(struct vm *vm, uint32_t count, struct error *err)
{
	char key[sizeof(GUEST_KEY_PREFIX) + VM_ID_SIZE];
	(void)snprintf(key, sizeof(key), GUEST_KEY_PREFIX "%s", vm->spec.family);

	/* The agent's protocol forbids any other clone of the VM until AGENT_FORK_END. */
	struct fork_options options = {
		.count = count, .key = key, .key_limit = vm->spec.allow_fork, .keeps_parent = true
	};
	struct fork_result result = { 0 };
	if (op_fork(&vm, &options, &result, err) == 0) {
		counters_add_phases("fork", &result.phases);
		return 0;
	}
	if (err->code == EUSERS)
		return error_result(err);

	complain(vm, err);
	if (err->code == ENOMEM || err->code == ENOSPC)
		return error_set(err, ENOSPC,
				 "the host has no room for %u more: ask for fewer, or remove VMs",
				 count);
	return error_set(err, EIO, "the host could not fork this VM: its vmforkd.log says why");
}

/* Returns whether it forked, or fails if the stream is of no more use. */
static int grant(struct vm *found, int stream, struct error *err)
{
	/* If the daemon is stopping, this lasts until its exit, and the next one is asked again. */
	auto_operation struct operation operation = { "vm.fork" };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, err);
	if (!vm || vm->vmm_serial != vm->fork_retries.vmm_serial || !vm_is_ready(vm))
		return error_set(err, EHOSTDOWN, "it is no longer running");

	auto_frame struct frame reply = { 0 };
	uint32_t count = UINT32_MAX;
	if (exchange(stream, AGENT_FORK_BEGIN, "", &reply, err) < 0)
		return error_result(err);
	if (reply.size >= sizeof(count))
		memcpy(&count, reply.payload, sizeof(count));
	if (count > AGENT_MAX_FORK_COUNT)
		return error_set(err, EPROTO, "its agent asked for an impossible number of VMs");
	if (count == 0)
		return false;

	struct error refusal;
	bool forked = fork_for_guest(vm, count, &refusal) == 0;
	if (exchange(stream, AGENT_FORK_END, forked ? "" : refusal.message, &reply, err) < 0)
		return error_result(err);
	vm->fork_retries.delay_ns = FIRST_DELAY_NS;
	return forked;
}

/* Returns only on failure. The guest may be paused at any time, so these waits have no deadline. */
static int serve(struct vm *vm, int stream, struct error *err)
{
	auto_frame struct frame wish = { 0 };

	wait_for(stream, POLLIN, NO_DEADLINE);
	int result = agent_await(stream, REPLY_TIMEOUT_S, NULL, err);
	while (result >= 0 &&
	       frame_receive(stream, &wish, AGENT_MAX_PAYLOAD, NO_DEADLINE, err) == 0) {
		if (wish.type != AGENT_FORK_WANTED)
			return error_set(err, EPROTO, "its agent sent a message of type %u",
					 wish.type);
		result = grant(vm, stream, err);
		if (result == false)
			poll(NULL, 0, FIRST_DELAY_NS / NS_PER_MS);
	}
	return error_result(err);
}

static void run(struct vm *vm)
{
	struct error err;
	struct fork_retries *retries = &vm->fork_retries;
	auto_visit struct visit visit = NO_VISIT;

	visit_begin(&visit, vm, -1, &err);
	if (!visit_is_ready(&visit) || !visit.spec.allow_fork || !visit.spec.agent)
		return;
	if (!retries->delay_ns || retries->vmm_serial != visit.vmm_serial)
		*retries = (struct fork_retries){ visit.vmm_serial, FIRST_DELAY_NS };

	auto_frame struct frame request = frame_request(AGENT_SERVE_FORKS);
	auto_fd int stream =
		visit.vmm < 0 ? -1 : agent_send_in_background(visit.vmm, &request, &err);
	visit_end(&visit);
	if (stream >= 0)
		serve(vm, stream, &err);
	if (err.code != EHOSTDOWN && err.code != ECONNRESET && err.code != ECANCELED)
		complain(vm, &err);

	job_schedule(vm, JOB_GUEST_FORK, now_ns() + retries->delay_ns);
	retries->delay_ns = MIN(2 * retries->delay_ns, MAX_DELAY_NS);
}

static void changed(struct vm *vm)
{
	if (vm_is_ready(vm) && vm->spec.allow_fork && vm->spec.agent)
		job_schedule(vm, JOB_GUEST_FORK, now_ns());
}

const struct watcher guest_fork_watcher = { run, changed };
