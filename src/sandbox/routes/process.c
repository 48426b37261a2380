/* Routes for processes that outlive their request, and for Python. */
#include "sandbox/http/python.h"
#include "sandbox/model/processes.h"
#include "sandbox/routes/routes.h"

struct follower {
	struct helper helper;
	bool is_base64, is_told;
	struct bytes output[2];
	struct bytes lines;
	size_t given; /* Of `lines`. */
};

static void follower_drop(void *context)
{
	auto_free struct follower *follower = context;
	helper_close(&follower->helper);
	bytes_free(&follower->output[0]);
	bytes_free(&follower->output[1]);
	bytes_free(&follower->lines);
}

static struct follower *follower_new(struct request *request)
{
	struct follower *follower = allocated(malloc(sizeof(*follower)));
	*follower =
		(struct follower){ NEW_HELPER, json_text_is(request->body, "encoding", "base64") };
	follower->helper.channel.client = request->socket;
	request->context = follower;
	request->drop = follower_drop;
	return follower;
}

static void add_output(struct follower *follower, bool is_stderr, bool more)
{
	auto_json json_t *text =
		bytes_encode(&follower->output[is_stderr], follower->is_base64, more);
	if (json_string_length(text) > 0)
		bytes_add_line(&follower->lines,
			       json_pack("{sO}", is_stderr ? "stderr" : "stdout", text));
}

static void advance(struct follower *follower, struct error *err)
{
	struct helper *helper = &follower->helper;
	int type = helper_next(helper, err);

	if (type == HELPER_DATA || type == HELPER_STDERR) {
		bytes_add(&follower->output[type == HELPER_STDERR], helper->frame.payload,
			  helper->frame.size);
		add_output(follower, type == HELPER_STDERR, true);
		return;
	}
	if (type >= 0 && type != HELPER_EXIT)
		error_format(err, EPROTO, "the sandbox has lost track of the process");
	add_output(follower, false, false);
	add_output(follower, true, false);
	bytes_add_line(&follower->lines,
		       type != HELPER_EXIT
			       ? http_describe_error(err)
			       : json_pack("{sI sb sb}", "exit_code", process_exit_code(helper),
					   "timed_out", helper_number(helper, "timed_out") != 0,
					   "truncated", false));
	follower->is_told = true;
}

static ssize_t give_lines(struct request *request, const void **data, struct error *err)
{
	struct follower *follower = request->context;

	follower->lines.size -= follower->given;
	while (follower->lines.size == 0 && !follower->is_told)
		advance(follower, err);
	*data = follower->lines.data;
	follower->given = follower->lines.size;
	return (ssize_t)follower->given;
}

static int reply_lines(struct request *request, struct follower *follower)
{
	bytes_add_line(&follower->lines,
		       json_pack("{sI}", "pid", helper_number(&follower->helper, "pid")));
	return http_reply_stream(request, 200, "application/x-ndjson", HTTP_ANY_SIZE, give_lines);
}

static json_int_t pid_of(const struct request *request)
{
	return strtoll(json_text(request->params, "pid"), NULL, 10);
}

int route_start_process(struct request *request, struct error *err)
{
	struct follower *follower = follower_new(request);
	auto_json json_t *description = json_object();
	auto_free char *cwd =
		path_resolve(request->lease->profile.workdir, json_text(request->body, "workdir"));

	json_pick(description, request->body, "command");
	return process_start(&follower->helper, request->lease, request->body, cwd, description,
			     err)
		       ?: reply_lines(request, follower);
}

int route_follow_process(struct request *request, struct error *err)
{
	struct follower *follower = follower_new(request);
	return process_follow(&follower->helper, request->lease, pid_of(request), err)
		       ?: reply_lines(request, follower);
}

int route_tell_process(struct request *request, struct error *err)
{
	return process_tell(request->lease, pid_of(request), request->body, err)
		       ?: http_reply(request, 204, NULL);
}

static json_t *describe(const struct helper *helper)
{
	auto_json json_t *description = process_description(helper);
	const json_t *words = json_object_get(description, "command");
	json_t *command = json_array();

	for (size_t i = 0; i < json_array_size(words); i++)
		json_array_append_new(command, json_string(json_text_at(words, i)));
	return json_pack("{sI sb so}", "pid", helper_number(helper, "pid"), "tty",
			 helper_number(helper, "tty") != 0, "command", command);
}

int route_list_processes(struct request *request, struct error *err)
{
	json_t *list = processes_list(request->lease, describe, err);
	return list ? http_reply(request, 200, json_pack("{so}", "processes", list))
		    : error_result(err);
}

int route_run_python(struct request *request, struct error *err)
{
	auto_json json_t *body =
		json_pack("{sO*}", "env_vars", json_object_get(request->body, "env"));

	json_pick(body, request->body, "code", "timeout_ms");
	return python_pass(request, "/execute", body, json_flag(request->body, "start"), err);
}

int route_interrupt_python(struct request *request, struct error *err)
{
	int result = python_pass(request, "/interrupt", NULL, false, err);
	return result == -ENOENT ? http_reply(request, 200, json_pack("{sb}", "was_running", false))
				 : result;
}
