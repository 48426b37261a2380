/* The service process.Process. */
#include <signal.h>

#include "sandbox/e2b/parts.h"
#include "sandbox/model/processes.h"

#define KEEPALIVE "{\"event\": {\"keepalive\": {}}}"

static json_t *describe_end(const struct helper *helper)
{
	json_int_t code = process_exit_code(helper);
	bool has_exited = !helper_number(helper, "signal");
	auto_json json_t *status =
		has_exited ? json_sprintf("exit status %lld", code)
			   : json_sprintf("signal: %s", sigdescr_np((int)code - 128) ?: "unknown");

	return json_pack("{sI sb sO sO*}", "exitCode", has_exited ? code : -1, "exited", has_exited,
			 "status", status, "error", code ? status : NULL);
}

static json_t *describe_frame(const struct request *request, const struct helper *helper,
			      bool *is_last)
{
	const struct frame *frame = &helper->frame;
	auto_bytes struct bytes output = { 0 };

	if (frame->type == HELPER_PROCESS)
		return json_pack("{s{s{sI}}}", "event", "start", "pid",
				 helper_number(helper, "pid"));
	if ((*is_last = frame->type == HELPER_EXIT))
		return json_pack("{s{so}}", "event", "end", describe_end(helper));

	const char *stream = frame->type == HELPER_STDERR	 ? "stderr"
			     : json_flag(request->params, "tty") ? "pty"
								 : "stdout";
	bytes_add(&output, frame->payload, frame->size);
	return json_pack("{s{s{so}}}", "event", "data", stream, bytes_encode(&output, true, false));
}

static int reply_events(struct request *request, const struct helper *helper)
{
	json_object_set_new(request->params, "tty", json_boolean(helper_number(helper, "tty")));
	return rpc_reply_stream(request, describe_frame, KEEPALIVE);
}

static void add_size(json_t *ours, const json_t *theirs)
{
	json_pick(ours, json_object_get(json_object_get(theirs, "pty"), "size"), "rows", "cols");
}

int e2b_start(struct request *request, struct error *err)
{
	const json_t *body = request->body, *config = json_object_get(body, "process");
	json_t *command = json_pack("[s]", json_text(config, "cmd"));
	json_int_t timeout_ms = rpc_timeout_ms(request);

	json_array_extend(command, json_object_get(config, "args"));
	auto_json json_t *ours = json_pack(
		"{so sO* sO* sb sb so*}", "command", command, "env",
		json_object_get(config, "envs"), "user", json_object_get(request->params, "user"),
		"tty", json_is_object(json_object_get(body, "pty")), "stdin",
		!json_is_false(json_object_get(body, "stdin")), "timeout_ms",
		timeout_ms ? json_integer(timeout_ms) : NULL);
	add_size(ours, body);
	if (schema_check(OPENAPI_BODY_start_process, ours, "field", err) < 0)
		return error_result(err);

	auto_free char *cwd = e2b_path(request->lease, json_text(config, "cwd"));
	auto_json json_t *description =
		json_pack("{ss* ss*}", "workdir", json_text_or_null(config, "cwd"), "tag",
			  json_text_or_null(body, "tag"));
	struct helper *helper = rpc_helper(request);
	json_pick(description, ours, "command", "env");
	return process_start(helper, request->lease, ours, cwd, description, err)
		       ?: reply_events(request, helper);
}

static json_t *describe_process(const struct helper *helper)
{
	auto_json json_t *description = process_description(helper);
	const json_t *command = json_object_get(description, "command");
	json_t *arguments = json_array();

	for (size_t i = 1; i < json_array_size(command); i++)
		json_array_append(arguments, json_array_get(command, i));
	return json_pack("{sI ss* s{ss so sO* ss*}}", "pid", helper_number(helper, "pid"), "tag",
			 json_text_or_null(description, "tag"), "config", "cmd",
			 json_text_at(command, 0), "args", arguments, "envs",
			 json_object_get(description, "env"), "cwd",
			 json_text_or_null(description, "workdir"));
}

int e2b_list_processes(struct request *request, struct error *err)
{
	json_t *list = processes_list(request->lease, describe_process, err);
	return list ? http_reply(request, 200, json_pack("{so}", "processes", list))
		    : error_result(err);
}

/* Returns the pid that the "process" of `message` selects. */
static json_int_t select_process(const struct request *request, const json_t *message,
				 struct error *err)
{
	const json_t *selector = json_object_get(message, "process"), *each;
	const char *tag = json_text_or_null(selector, "tag");
	if (!tag)
		return MAX(json_count(selector, "pid"), 0);

	auto_json json_t *list = processes_list(request->lease, describe_process, err);
	size_t i;
	json_array_foreach (list, i, each)
		if (json_text_is(each, "tag", tag))
			return MAX(json_count(each, "pid"), 0);
	return list ? error_set(err, ENOENT, "no process has the tag %.100s", tag)
		    : error_result(err);
}

int e2b_follow(struct request *request, struct error *err)
{
	json_int_t pid = select_process(request, request->body, err);
	struct helper *helper = rpc_helper(request);

	return pid < 0 ? error_result(err) : process_follow(helper, request->lease, pid, err) ?: reply_events(request, helper);
}

/* Takes the reference to `fields`. */
static int tell(const struct request *request, const json_t *selecting, json_t *fields,
		struct error *err)
{
	auto_json json_t *ours = fields;
	json_int_t pid = select_process(request, selecting, err);

	if (pid < 0 || schema_check(OPENAPI_BODY_tell_process, ours, "field", err) < 0)
		return error_result(err);
	return process_tell(request->lease, pid, ours, err);
}

static int reply_told(struct request *request, json_t *fields, struct error *err)
{
	return tell(request, request->body, fields, err) ?: http_reply(request, 200, json_object());
}

static json_t *input_of(const json_t *message)
{
	const json_t *input = json_object_get(message, "input");
	return json_pack("{ss ss}", "encoding", "base64", "stdin",
			 json_text_or_null(input, "stdin") ?: json_text(input, "pty"));
}

int e2b_send_input(struct request *request, struct error *err)
{
	return reply_told(request, input_of(request->body), err);
}

/* The process gets it once the whole request has come. */
int e2b_stream_input(struct request *request, struct error *err)
{
	auto_json json_t *start = NULL;

	for (size_t offset = 0; offset < request->content.size;) {
		auto_json json_t *message = rpc_next_message(&request->content, &offset, err);
		const json_t *data = json_object_get(message, "data");
		if (!message || (data && tell(request, start, input_of(data), err) < 0))
			return error_result(err);
		start = start ?: json_incref(json_object_get(message, "start"));
	}
	return rpc_reply_once(request, json_object());
}

int e2b_send_signal(struct request *request, struct error *err)
{
	const json_t *body = request->body;
	json_int_t number = json_text_is(body, "signal", "SIGNAL_SIGKILL") ? SIGKILL
			    : json_text_is(body, "signal", "SIGNAL_SIGTERM")
				    ? SIGTERM
				    : json_count(body, "signal");
	return reply_told(request, json_pack("{sI}", "signal", number), err);
}

int e2b_close_stdin(struct request *request, struct error *err)
{
	return reply_told(request, json_pack("{sb}", "eof", true), err);
}

int e2b_update(struct request *request, struct error *err)
{
	json_t *fields = json_object();

	add_size(fields, request->body);
	return reply_told(request, fields, err);
}
