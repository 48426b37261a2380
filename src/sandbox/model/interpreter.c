#include "sandbox/model/interpreter.h"

#include "sandbox/util/channel.h"

#define START_NS (300 * NS_PER_S)

json_t *interpreter_command(const char *program, const char *preamble)
{
	return json_pack("[sssos]", program[0] ? program : "python3", "-c", interpreter_source,
			 json_sprintf("%d", INTERPRETER_PORT), preamble);
}

int interpreter_start(const struct lease *lease, struct error *err)
{
	json_t *params =
		json_pack("{ss so so}", "vm", lease->id, "command", interpreter_command("", ""),
			  "env", variables_to_list(lease->profile.env));
	return channel_run(params, now_ns() + START_NS, err) < 0
		       ? error_wrap(err, "cannot start Python")
		       : 0;
}
