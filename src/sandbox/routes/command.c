/* Routes that run commands and talk to sessions. */
#include <signal.h>

#include "sandbox/routes/routes.h"
#include "sandbox/util/channel.h"

#define MAX_OUTPUT (8 * MIB)
/* What a guest is allowed after a command's timeout, which is the agent's to enforce. */
#define OVERDUE_MS 10000

static const char *const stream_names[] = { "stdout", "stderr" };

struct command {
	struct channel channel;
	bool is_session;
	bool is_base64;
	struct bytes output[2];
	json_t *ending; /* NULL until it is known. */
	struct bytes lines;
	bool is_told;
};

static void command_drop(void *context)
{
	auto_free struct command *command = context;
	channel_close(&command->channel);
	bytes_free(&command->output[0]);
	bytes_free(&command->output[1]);
	bytes_free(&command->lines);
	json_decref(command->ending);
}

static struct command *command_new(struct request *request, bool is_session, struct error *err)
{
	struct command *command = allocated(malloc(sizeof(*command)));
	*command = (struct command){ NEW_CHANNEL, is_session,
				     json_text_is(request->body, "encoding", "base64") };
	command->channel.client = request->socket;
	request->context = command;
	request->drop = command_drop;
	int result = bytes_decode(&command->channel.input, request->body, "stdin", err);
	return result < 0 ? NULL : command;
}

static void set_ending(struct command *command, int status, bool timed_out)
{
	command->ending =
		json_pack("{so? sb sb}", "exit_code", status < 0 ? NULL : json_integer(status),
			  "timed_out", timed_out, "truncated", command->channel.is_truncated);
}

/* Takes in one piece of output, or the ending. */
static int advance(struct command *command, struct error *err)
{
	const void *data;
	size_t size;
	int event = channel_next(&command->channel, &data, &size, err);

	if (event == VMFORK_STREAM_STDOUT || event == VMFORK_STREAM_STDERR) {
		struct bytes *output = &command->output[event == VMFORK_STREAM_STDERR];
		command->channel.is_truncated |= size > MAX_OUTPUT - output->size;
		bytes_add(output, data, MIN(size, MAX_OUTPUT - output->size));
		return 0;
	}
	if (event == -ETIME && !command->is_session)
		return error_set(err, ETIME, "the sandbox did not end the command at its timeout");
	if (event < 0 && event != -ETIME)
		return event;

	const struct vmfork_stream *stream = command->channel.stream;
	set_ending(command, vmfork_stream_exit_status(stream),
		   event == -ETIME || vmfork_stream_timed_out(stream));
	return 0;
}

static ssize_t give_lines(struct request *request, const void **data, struct error *err)
{
	struct command *command = request->context;

	command->lines.size = 0;
	while (command->lines.size == 0 && !command->is_told) {
		if (!command->ending && advance(command, err) < 0)
			command->ending = http_describe_error(err);

		for (size_t i = 0; i < ARRAY_SIZE(stream_names); i++) {
			auto_json json_t *text = bytes_encode(&command->output[i],
							      command->is_base64, !command->ending);
			if (json_string_length(text) > 0)
				bytes_add_line(&command->lines,
					       json_pack("{sO}", stream_names[i], text));
		}
		if (command->ending)
			bytes_add_line(&command->lines, json_incref(command->ending));
		command->is_told = command->ending;
	}
	*data = command->lines.data;
	return (ssize_t)command->lines.size;
}

static int reply(struct request *request, struct command *command, struct error *err)
{
	if (json_flag(request->body, "stream"))
		return http_reply_stream(request, 200, "application/x-ndjson", HTTP_ANY_SIZE,
					 give_lines);

	while (!command->ending)
		if (advance(command, err) < 0)
			return error_result(err);
	for (size_t i = 0; i < ARRAY_SIZE(stream_names); i++)
		json_object_set_new(command->ending, stream_names[i],
				    bytes_encode(&command->output[i], command->is_base64, false));
	return http_reply(request, 200, take_ptr(command->ending));
}

static void set_timeout(struct command *command, const json_t *body, uint64_t more_ms)
{
	uint64_t timeout_ms = (uint64_t)json_count(body, "timeout_ms");
	if (timeout_ms)
		command->channel.deadline = now_ns() + (timeout_ms + more_ms) * NS_PER_MS;
}

/* The parameters of vm.exec. */
static json_t *describe_process(const struct request *request)
{
	const struct lease *lease = request->lease;
	json_t *env = variables_to_list(lease->profile.env);
	auto_json json_t *own_env = variables_to_list(json_object_get(request->body, "env"));
	json_array_extend(env, own_env);

	json_t *params = json_pack("{ss so}", "vm", lease->id, "env", env);
	json_pick(params, request->body, "command", "user", "timeout_ms", "tty");
	if (json_object_get(request->body, "workdir")) {
		auto_free char *path =
			path_resolve(lease->profile.workdir, json_text(request->body, "workdir"));
		json_object_set_new(params, "workdir", json_string(path));
	}
	return params;
}

int route_exec(struct request *request, struct error *err)
{
	struct command *command = command_new(request, false, err);
	if (!command)
		return error_result(err);
	struct call call = { "vm.exec", describe_process(request) };
	if (command->channel.input.size > 0) {
		json_object_set(call.params, "stdin", json_true());
		command->channel.after_input = INPUT_ENDS;
	}

	/* A program that is missing, or cannot run, ends as it would in a shell. */
	if (channel_open(&command->channel, &call, err) < 0) {
		if (err->code != ENOEXEC || call.exit_status < 126)
			return error_result(err);
		bytes_format(&command->output[1], "%s\n", err->message);
		set_ending(command, call.exit_status, false);
	}
	set_timeout(command, request->body, OVERDUE_MS);
	return reply(request, command, err);
}

int route_start_session(struct request *request, struct error *err)
{
	json_t *params = describe_process(request);
	json_object_update_new(params,
			       json_pack("{ss sb sb}", "session", json_text(request->body, "name"),
					 "stdin", true, "detach", true));
	return backend_do("vm.exec", params, err) < 0 ? error_result(err)
						      : http_reply(request, 204, NULL);
}

static struct command *attach(struct request *request, int signal_number, struct error *err)
{
	const char *name = json_text(request->params, "name");
	struct command *command = command_new(request, true, err);
	if (!command)
		return NULL;

	json_t *params = json_pack("{ss ss}", "vm", request->lease->id, "session", name);
	int result = channel_open(&command->channel, &(struct call){ "vm.attach", params }, err);
	if (result == -ENOEXEC)
		return error_null(err, ENOENT, "no such session: %s; it may have ended", name);
	if (result < 0)
		return NULL;
	if (signal_number)
		vmfork_stream_signal(command->channel.stream, signal_number, NULL);
	return command;
}

int route_talk_to_session(struct request *request, struct error *err)
{
	struct command *command = attach(request, (int)json_count(request->body, "signal"), err);
	if (!command)
		return error_result(err);
	command->channel.after_input =
		json_flag(request->body, "eof") ? INPUT_ENDS : INPUT_DETACHES;
	set_timeout(command, request->body, 0);
	return reply(request, command, err);
}

/* Its name is free once its end has been read. */
int route_kill_session(struct request *request, struct error *err)
{
	struct command *command = attach(request, SIGKILL, err);
	if (!command)
		return error_result(err);
	command->channel.deadline = now_ns() + OVERDUE_MS * NS_PER_MS;
	if (channel_succeed(&command->channel, err) < 0 && err->code != ENOEXEC)
		return error_wrap(err, "cannot kill the session");
	return http_reply(request, 204, NULL);
}
