#include "sandbox/model/processes.h"

/* It is an argument of the helper's, and Linux limits each of those. */
#define MAX_DESCRIPTION (64 * KIB)
#define INPUT_NS (300 * NS_PER_S)

int process_start(struct helper *helper, const struct lease *lease, const json_t *body,
		  const char *cwd, const json_t *description, struct error *err)
{
	auto_free char *text = allocated(json_dumps(description, JSON_COMPACT));
	auto_json json_t *own_env = variables_to_list(json_object_get(body, "env"));
	json_t *env = variables_to_list(lease->profile.env);
	json_t *fields =
		json_pack("{sO ss ss}", "arg", json_object_get(body, "command"), "cwd", cwd,
			  "description", strlen(text) <= MAX_DESCRIPTION ? text : "{}");

	json_array_extend(env, own_env);
	json_pick(fields, body, "timeout_ms", "stdin");
	if (json_flag(body, "tty"))
		json_pick(fields, body, "rows", "cols");
	helper->channel.after_input = INPUT_ENDS;
	struct helper_call call = { lease->id, json_text_or_null(body, "user"), "start", fields,
				    json_pack("{so sb sb}", "env", env, "outlives", true, "stdin",
					      false) };
	return helper_open(helper, call, err) ?: helper_expect(helper, HELPER_PROCESS, err);
}

int process_follow(struct helper *helper, const struct lease *lease, json_int_t pid,
		   struct error *err)
{
	struct helper_call call = { lease->id, "0", "follow", json_pack("{sI}", "pid", pid) };
	return helper_open(helper, call, err) ?: helper_expect(helper, HELPER_PROCESS, err);
}

int process_tell(const struct lease *lease, json_int_t pid, const json_t *body, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	auto_bytes struct bytes input = { 0 };
	if (bytes_decode(&input, body, "stdin", err) < 0)
		return error_result(err);

	json_t *fields = json_pack("{sI sb}", "pid", pid, "input", input.size > 0);
	json_pick(fields, body, "rows", "cols", "eof", "signal");
	helper.channel.deadline = now_ns() + INPUT_NS;
	if (helper_open(&helper, (struct helper_call){ lease->id, "0", "tell", fields }, err) < 0 ||
	    (input.size > 0 && (helper_send_data(&helper, input.data, input.size, err) < 0 ||
				helper_send_data(&helper, "", 0, err) < 0)))
		return error_result(err);
	return helper_finish(&helper, err);
}

json_t *processes_list(const struct lease *lease, describe_fn *describe, struct error *err)
{
	return helper_ask((struct helper_call){ lease->id, "0", "processes" }, describe, err);
}

json_t *process_description(const struct helper *helper)
{
	return json_loads(helper_text(helper, "description"), 0, NULL) ?: json_object();
}

json_int_t process_exit_code(const struct helper *helper)
{
	json_int_t signal_number = helper_number(helper, "signal") & 0x7f;
	return signal_number ? 128 + signal_number : helper_number(helper, "status") & 0xff;
}
