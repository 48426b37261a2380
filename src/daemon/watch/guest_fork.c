#include "daemon/watch/guest_fork.h"

#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"
#include "daemon/vm/agent_client.h"

/*
 * With the family's id, the `key` of the VMs that its guests make. Their records therefore are the
 * family's account, and holding the key is the lock on it. A client's keys start with a method.
 */
#define KEY_PREFIX "guest "

/* The guest is untrusted: these bound how long it holds its VM, and the work that it causes. */
#define REPLY_TIMEOUT_S 30
#define SETBACK_PAUSE_MS 100
#define MAX_RETRY_PAUSE_MS 60000
#define LOG_INTERVAL_S 60

struct server {
	struct vm *vm;
	struct process vmm; /* Only as a name: the pidfd is the VM's. */
	char key[sizeof(KEY_PREFIX) + VM_ID_SIZE];
	uint64_t quiet_until;
	int retry_pause_ms;
};

bool guest_fork_made(const struct vm *vm)
{
	return vm->key && strncmp(vm->key, KEY_PREFIX, strlen(KEY_PREFIX)) == 0;
}

static void complain(struct server *server, const struct error *err)
{
	if (now_ns() < server->quiet_until)
		return;
	server->quiet_until = now_ns() + LOG_INTERVAL_S * NS_PER_S;
	vm_log(server->vm, "cannot fork itself: %.500s", err->message);
}

/* Sends a frame, and receives the agent's AGENT_OK. */
static int exchange(int stream, uint32_t type, const char *text, struct frame *reply,
		    struct error *err)
{
	if (agent_tell(stream, type, text, err) < 0)
		return error_result(err);
	return agent_receive(stream, REPLY_TIMEOUT_S, reply, NULL, err);
}

static int check_budget(const struct server *server, uint32_t count, struct error *err)
{
	size_t allowed = server->vm->spec.allow_fork;
	size_t made = registry_count(server->vm->daemon, server->key);

	if (made + count <= allowed)
		return 0;
	return error_set(err, EDQUOT,
			 "cannot make %u more: --allow-fork lets this family of VMs make %zu, and "
			 "it has %zu; remove some on the host with `vmctl rm`",
			 count, allowed, made);
}

/* The daemon's own errors name paths and other things that are not the guest's to know. */
static int fork_for_guest(struct server *server, uint32_t count, struct error *err)
{
	auto_json json_t *params = json_pack("{sI}", "count", (json_int_t)count);
	struct call call = {
		.daemon = server->vm->daemon,
		.socket = -1,
		.params = params,
		.key = server->key,
		.result_fd = -1,
	};
	int result = params ? fork_acquired(&call, server->vm, err)
			    : error_set(err, ENOMEM, "out of memory");
	json_decref(call.result);
	json_decref(call.warnings);
	if (result == 0)
		return 0;

	complain(server, err);
	if (err->code == ENOMEM || err->code == ENOSPC)
		return error_set(err, ENOSPC,
				 "the host has no room for %u more: ask for fewer, or remove VMs",
				 count);
	return error_set(err, EIO, "the host could not fork this VM: its vmforkd.log says why");
}

/* Returns whether it forked, or fails if the stream is of no more use. */
static int grant(struct server *server, int stream, struct error *err)
{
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
	bool forked = check_budget(server, count, &refusal) == 0 &&
		      fork_for_guest(server, count, &refusal) == 0;
	if (exchange(stream, AGENT_FORK_END, forked ? "" : refusal.message, &reply, err) < 0)
		return error_result(err);
	server->retry_pause_ms = SETBACK_PAUSE_MS;
	return forked;
}

static int acquire_and_grant(struct server *server, int stream, struct error *err)
{
	struct daemon *daemon = server->vm->daemon;
	auto_acquired struct vm *vm = vm_ref(server->vm);
	if (call_acquire_found(&vm, err) < 0 || !vm_has_vmm(vm, &server->vmm) || !vm_is_ready(vm))
		return error_set(err, EHOSTDOWN, "it is no longer running");

	/* After the VM, so that one which is busy does not hold up its relatives. */
	auto_claim struct claim claim = registry_claim(daemon, server->key);
	return grant(server, stream, err);
}

static int serve_request(struct server *server, int stream, struct error *err)
{
	auto_frame struct frame wish = { 0 };
	if (frame_receive(stream, &wish, AGENT_MAX_PAYLOAD, NO_DEADLINE, err) < 0)
		return error_result(err);
	if (wish.type != AGENT_FORK_WANTED)
		return error_set(err, EPROTO, "its agent sent a message of type %u", wish.type);

	/* If the daemon is stopping, this lasts until its exit, and the next one is asked again. */
	pthread_rwlock_t *exit_gate = &server->vm->daemon->exit_gate;
	pthread_rwlock_rdlock(exit_gate);
	int result = acquire_and_grant(server, stream, err);
	pthread_rwlock_unlock(exit_gate);
	return result;
}

/* Returns only on failure. The guest may be paused at any time, so an answer has no deadline. */
static int serve_stream(struct server *server, int dir, struct error *err)
{
	auto_frame struct frame request = frame_request(AGENT_SERVE_FORKS);
	auto_fd int vmm = vmm_connect(dir, err);
	auto_fd int stream = vmm < 0 ? vmm : agent_send_in_background(vmm, &request, err);
	close_fd(&vmm);
	if (stream < 0)
		return stream;

	wait_for(stream, POLLIN, NO_DEADLINE);
	int result = agent_await(stream, REPLY_TIMEOUT_S, NULL, err);
	while (result >= 0)
		if ((result = serve_request(server, stream, err)) == false)
			poll(NULL, 0, SETBACK_PAUSE_MS);
	return result;
}

static void *serve(void *argument)
{
	auto_free struct server *server = argument;
	struct error err;

	for (;;) {
		auto_fd int dir = vm_open_dir_when_ready(server->vm, &server->vmm, 0, &err);
		if (dir < 0 && err.code == EHOSTDOWN)
			break;
		if (dir >= 0)
			serve_stream(server, dir, &err);
		if (err.code != EHOSTDOWN && err.code != ECONNRESET)
			complain(server, &err);
		poll(NULL, 0, server->retry_pause_ms);
		server->retry_pause_ms = MIN(2 * server->retry_pause_ms, MAX_RETRY_PAUSE_MS);
	}
	vm_unref(&server->vm);
	return NULL;
}

void guest_fork_serve(struct vm *vm)
{
	if (vm->spec.allow_fork == 0 || !vm->spec.agent)
		return;

	struct error err;
	struct server *server = malloc(sizeof(*server));
	if (!server) {
		vm_log(vm, "cannot fork itself: out of memory");
		return;
	}
	*server = (struct server){ vm_ref(vm), vm->run.vmm, .retry_pause_ms = SETBACK_PAUSE_MS };
	(void)snprintf(server->key, sizeof(server->key), KEY_PREFIX "%s", vm->spec.family);
	if (thread_start(serve, server, &err) == 0)
		return;

	complain(server, &err);
	vm_unref(&server->vm);
	free(server);
}
