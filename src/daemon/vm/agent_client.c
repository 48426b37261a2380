#include "daemon/vm/agent_client.h"

#include <string.h>
#include <sys/socket.h>

#include "daemon/host/vmm_client.h"
#include "service/allocated.h"

#define SEND_STALL_S 60
#define MAX_HOSTNAME 63

/* Ends an operation_guard() of the stream, and explains the `result` of what it guarded. */
static int conclude(int result, struct error *err)
{
	operation_guard(-1);
	if (result == 0 || operation_check(err) < 0 || err->code == E2BIG)
		return result ? error_result(err) : 0;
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

	limit_sending(stream, SEND_STALL_S);
	operation_guard(stream);
	if (conclude(frame_send_request(stream, request, err), err) < 0)
		return error_result(err);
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
	limit_sending(stream, SEND_STALL_S);
	operation_guard(stream);
	return conclude(frame_send(stream, type, text, strlen(text), err), err);
}

int agent_receive(int stream, unsigned timeout_s, struct frame *reply, int *exit_status,
		  struct error *err)
{
	unsigned limit_s;
	uint32_t status;
	uint64_t deadline = operation_deadline(&limit_s), own = now_ns() + timeout_s * NS_PER_S;
	if (timeout_s && own < deadline) {
		deadline = own;
		limit_s = timeout_s;
	}

	operation_guard(stream);
	if (conclude(frame_receive(stream, reply, AGENT_MAX_PAYLOAD, deadline, err), err) < 0)
		return err->code == ETIMEDOUT
			       ? error_set(err, ETIMEDOUT, "its agent has not answered in %u s",
					   limit_s)
			       : error_result(err);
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
	if (stream < 0 || agent_await(stream, 0, exit_status, err) < 0)
		return error_result(err);
	return take_fd(&stream);
}

struct frame agent_identity(enum agent_frame_type type, const struct vm *vm)
{
	char seed[65];
	random_hex(seed, sizeof(seed));

	struct frame request = frame_request(type);
	frame_add(&request, "id", "%s", vm->id);
	frame_add(&request, "hostname", "%.*s", MAX_HOSTNAME, vm->spec.hostname ?: vm->name);
	frame_add(&request, "parent", "%s", vm->parent);
	frame_add(&request, "index", "%u", vm->index);
	frame_add(&request, "seed", "%s", seed);
	if (vm->key && starts_with(vm->key, GUEST_KEY_PREFIX))
		frame_add(&request, "asked", "1");
	frame_add(&request, "allow_fork", "%d", vm->spec.allow_fork > 0);

	frame_add(&request, type == AGENT_BOOT ? "booted_ns" : "time_ns", "%ju",
		  (uintmax_t)clock_ns(CLOCK_REALTIME));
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

static void add_text(struct frame *request, const char *key, const char *text)
{
	if (text)
		frame_add(request, key, "%s", text);
}

static void add_number(struct frame *request, const char *key, uint64_t value)
{
	if (value)
		frame_add(request, key, "%ju", (uintmax_t)value);
}

struct frame agent_exec(const struct spec *spec, const json_t *command, struct exec_options options)
{
	struct frame request = frame_request(options.session ? AGENT_SESSION : AGENT_EXEC);

	add_text(&request, "session", options.session);
	add_texts(&request, "arg", command);
	add_texts(&request, "env", spec->env);
	add_texts(&request, "env", options.env);
	for (size_t i = 0; i < json_array_size(spec->ulimits); i++) {
		const char *text = json_string_value(json_array_get(spec->ulimits, i));
		struct ulimit limit;
		if (ulimit_parse(text, &limit))
			frame_add(&request, "rlimit", "%d %ju %ju %s", limit.resource,
				  (uintmax_t)limit.soft, (uintmax_t)limit.hard, text);
	}
	add_text(&request, "cwd", options.workdir ?: spec->workdir);
	add_text(&request, "user", options.user ?: spec->user);
	add_number(&request, "timeout_ms", options.timeout_ms);
	add_number(&request, "rows", options.rows);
	add_number(&request, "cols", options.cols);
	add_number(&request, "allow_fork", spec->allow_fork > 0);
	add_number(&request, "stdin", options.stdin_open);
	add_number(&request, "tty", options.tty);
	add_number(&request, "detach", options.detach);
	return request;
}

int agent_attach(int vmm, struct exec_options options, struct agent_attached *attached,
		 int *exit_status, struct error *err)
{
	auto_frame struct frame request = frame_request(AGENT_ATTACH);
	add_text(&request, "session", options.session);
	add_number(&request, "rows", options.rows);
	add_number(&request, "cols", options.cols);

	auto_frame struct frame reply = { 0 };
	auto_fd int stream = agent_send(vmm, &request, err);
	if (stream < 0 || agent_receive(stream, 0, &reply, exit_status, err) < 0)
		return error_result(err);
	if (reply.size < sizeof(*attached))
		return error_set(err, EPROTO, "its agent's answer is too short");
	memcpy(attached, reply.payload, sizeof(*attached));
	return take_fd(&stream);
}

int agent_list(int vmm, enum agent_frame_type type, void *head, size_t head_size,
	       struct records *records, size_t most, struct error *err)
{
	auto_frame struct frame request = frame_request(type), reply = { 0 };
	auto_fd int stream = agent_send(vmm, &request, err);
	if (stream < 0 || agent_receive(stream, 0, &reply, NULL, err) < 0)
		return error_result(err);
	if (head)
		memcpy(head, reply.payload, MIN(head_size, reply.size));

	uint64_t deadline = operation_deadline(&(unsigned){ 0 });
	do {
		operation_guard(stream);
		if (conclude(frame_receive(stream, &reply, AGENT_MAX_PAYLOAD, deadline, err), err) <
		    0)
			return error_result(err);
		if (records->size + reply.size > most)
			return error_set(err, E2BIG, "its list is over the limit of %zu MiB",
					 most >> 20);
		records->bytes = allocated(realloc(records->bytes, records->size + reply.size + 1));
		memcpy(records->bytes + records->size, reply.payload, reply.size + 1);
		records->size += reply.size;
	} while (reply.size > 0);
	return 0;
}

const char *records_next(struct records *records, void *record, size_t size)
{
	if (records->next + size >= records->size)
		return NULL;
	const char *text = records->bytes + records->next + size;
	memcpy(record, records->bytes + records->next, size);
	records->next += size + strlen(text) + 1;
	return text;
}
