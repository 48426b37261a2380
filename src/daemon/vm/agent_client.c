#include "daemon/vm/agent_client.h"

#include <string.h>
#include <sys/socket.h>

#include "daemon/host/vmm_client.h"
#include "daemon/watch/guest_fork.h"

#define USUAL_TIMEOUT_S 60
#define MAX_HOSTNAME 63

static int hung_up(struct error *err)
{
	if (err->code == ECONNRESET)
		return error_set(err, EHOSTDOWN, "its agent closed the connection");
	return error_wrap(err, "talking to its agent");
}

static void limit_sending(int stream, time_t seconds)
{
	struct timeval limit = { .tv_sec = seconds };
	setsockopt(stream, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

static int send_request(int vmm, const struct frame *request, bool background, struct error *err)
{
	struct vmm_call call = {
		.request = { .op = VMM_CONNECT, .port = AGENT_PORT, .background = background }
	};
	auto_fd int stream = vmm_open_stream(vmm, &call, err);
	if (stream < 0)
		return stream;

	limit_sending(stream, USUAL_TIMEOUT_S);
	if (frame_send_request(stream, request, err) < 0)
		return err->code == E2BIG ? error_result(err) : hung_up(err);
	limit_sending(stream, 0);
	return take_fd(&stream);
}

int agent_send(int vmm, const struct frame *request, struct error *err)
{
	return send_request(vmm, request, false, err);
}

int agent_send_in_background(int vmm, const struct frame *request, struct error *err)
{
	return send_request(vmm, request, true, err);
}

int agent_tell(int stream, enum agent_frame_type type, const char *text, struct error *err)
{
	limit_sending(stream, USUAL_TIMEOUT_S);
	return frame_send(stream, type, text, strlen(text), err) < 0 ? hung_up(err) : 0;
}

int agent_receive(int stream, unsigned timeout_s, struct frame *reply, int *exit_status,
		  struct error *err)
{
	uint32_t status;

	if (frame_receive(stream, reply, AGENT_MAX_PAYLOAD, now_ns() + timeout_s * NS_PER_S, err) <
	    0)
		return err->code == ETIMEDOUT
			       ? error_set(err, ETIMEDOUT, "its agent has not answered in %u s",
					   timeout_s)
			       : hung_up(err);
	if (reply->type == AGENT_OK)
		return 0;
	if (reply->type != AGENT_ERROR || reply->size < sizeof(status))
		return error_set(err, EPROTO, "its agent answered with a message of type %u",
				 reply->type);

	memcpy(&status, reply->payload, sizeof(status));
	if (exit_status)
		*exit_status = status == 126 || status == 127 ? (int)status : 125;
	const char *reason = reply->payload + sizeof(status);
	return error_set(err, ENOEXEC, "%.1000s", *reason ? reason : "its agent gave no reason");
}

int agent_await(int stream, unsigned timeout_s, int *exit_status, struct error *err)
{
	auto_frame struct frame reply = { 0 };
	return agent_receive(stream, timeout_s, &reply, exit_status, err);
}

int agent_request(int vmm, const struct frame *request, int *exit_status, struct error *err)
{
	auto_fd int stream = agent_send(vmm, request, err);
	if (stream < 0 || agent_await(stream, USUAL_TIMEOUT_S, exit_status, err) < 0)
		return error_result(err);
	return take_fd(&stream);
}

struct frame agent_identity(enum agent_frame_type type, const struct vm *vm)
{
	char seed[65];
	random_hex(seed, sizeof(seed));

	struct frame request = frame_request(type);
	frame_add(&request, "id", "%s", vm->id);
	frame_add(&request, "hostname", "%.*s", MAX_HOSTNAME, vm->name);
	frame_add(&request, "parent", "%s", vm->parent);
	frame_add(&request, "index", "%u", vm->index);
	frame_add(&request, "seed", "%s", seed);
	if (guest_fork_made(vm))
		frame_add(&request, "asked", "1");
	/* The child of a fork has no spec yet, and its agent knows the parent's. */
	if (vm->spec.json)
		frame_add(&request, "allow_fork", "%d", vm->spec.allow_fork > 0);

	/* A boot request waits for the agent, and a new kernel has the time from kvmclock. */
	if (type == AGENT_CLONED)
		frame_add(&request, "time_ns", "%ju", (uintmax_t)clock_ns(CLOCK_REALTIME));
	return request;
}

struct frame agent_boot(const struct vm *vm, const struct spec *spec)
{
	struct frame request = agent_identity(AGENT_BOOT, vm);

	if (spec->image && !spec->init)
		frame_add(&request, "keep_run", "1");
	if (spec->image && spec->workdir)
		frame_add(&request, "directory", "%s", spec->workdir);
	if (spec->volume_disk)
		frame_add(&request, "volume_disk", "/dev/vd%c", 'a' + (int)spec->volume_disk);
	for (size_t i = 0; i < json_array_size(spec->volumes); i++) {
		const json_t *volume = json_array_get(spec->volumes, i);
		frame_add(&request, "volume", "%s:%s", json_text(volume, "name"),
			  json_text(volume, "path"));
	}
	return request;
}

struct frame agent_woken(void)
{
	struct frame request = frame_request(AGENT_WOKEN);
	frame_add(&request, "time_ns", "%ju", (uintmax_t)clock_ns(CLOCK_REALTIME));
	return request;
}

static void add_texts(struct frame *request, const char *key, const json_t *array)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		frame_add(request, key, "%s", json_string_value(json_array_get(array, i)));
}

static void add_text(struct frame *request, const char *key, const json_t *value,
		     const char *otherwise)
{
	const char *text = value ? json_string_value(value) : otherwise;
	if (text)
		frame_add(request, key, "%s", text);
}

static void add_number(struct frame *request, const char *key, const json_t *options)
{
	json_int_t value = json_integer_value(json_object_get(options, key));
	if (value)
		frame_add(request, key, "%lld", value);
}

struct frame agent_exec(const struct spec *spec, const json_t *command, const json_t *options)
{
	static const char *const flags[] = { "stdin", "tty" };
	const json_t *session = json_object_get(options, "session");
	struct frame request = frame_request(session ? AGENT_SESSION : AGENT_EXEC);

	add_text(&request, "session", session, NULL);
	add_texts(&request, "arg", command);
	add_texts(&request, "env", spec->env);
	add_texts(&request, "env", json_object_get(options, "env"));
	add_text(&request, "cwd", json_object_get(options, "workdir"), spec->workdir);
	add_text(&request, "user", json_object_get(options, "user"), spec->user);
	add_number(&request, "timeout_ms", options);
	add_number(&request, "rows", options);
	add_number(&request, "cols", options);

	if (spec->allow_fork > 0)
		frame_add(&request, "allow_fork", "1");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (json_is_true(json_object_get(options, flags[i])))
			frame_add(&request, flags[i], "1");
	return request;
}

int agent_attach(int vmm, const json_t *options, struct agent_attached *attached, int *exit_status,
		 struct error *err)
{
	auto_frame struct frame request = frame_request(AGENT_ATTACH);
	add_text(&request, "session", json_object_get(options, "session"), NULL);
	add_number(&request, "rows", options);
	add_number(&request, "cols", options);

	auto_frame struct frame reply = { 0 };
	auto_fd int stream = agent_send(vmm, &request, err);
	if (stream < 0 || agent_receive(stream, USUAL_TIMEOUT_S, &reply, exit_status, err) < 0)
		return error_result(err);
	if (reply.size < sizeof(*attached))
		return error_set(err, EPROTO, "its agent's answer is too short");
	memcpy(attached, reply.payload, sizeof(*attached));
	return take_fd(&stream);
}
