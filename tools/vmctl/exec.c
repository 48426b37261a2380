/* vmctl exec */
#include "exec.h"

#include <string.h>

#include "attach.h"
#include "command.h"
#include "env.h"
#include "terminal.h"

static struct exec_args exec_args;

static const struct option options[] = {
	PROCESS_OPTIONS(exec_args.process),
	{ "timeout", 0, "DURATION", "Kill the command after this long, and exit with 124",
	  .duration = &exec_args.timeout_ms },
	{ "session", 0, "NAME", "Keep the command for `vmctl attach`, here and in forks",
	  .text = &exec_args.session },
	EOF_OPTION(exec_args),
	{ 0 },
};

int exec_in(const char *vm, char **operands, const struct exec_args *args)
{
	const struct process_args process = args->process;
	const char *session = args->session;
	if (!strcmp(*operands, "--") && !*++operands)
		return fail("no command follows \"--\": give one to run in %s", vm);

	auto_env struct list env = { 0 };
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store || env_collect(&process.env_files, &process.env, &env) < 0)
		return FAILED;

	struct winsize size = process.tty ? terminal_size() : (struct winsize){ 0 };
	struct vmfork_exec_options request = {
		.size = sizeof(request),
		.flags = (process.detach ? VMFORK_EXEC_DETACH : 0) |
			 (process.interactive && (session || !process.detach) ? VMFORK_EXEC_STDIN
									      : 0) |
			 (process.tty ? VMFORK_EXEC_TTY : 0),
		.env = env.items,
		.workdir = process.workdir,
		.user = process.user,
		.timeout_ms = args->timeout_ms,
		.rows = size.ws_row,
		.cols = size.ws_col,
		.session = session,
	};
	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome, vmfork_exec(store, vm, (const char *const *)operands, &request,
						&outcome.result, &outcome.error)) < 0)
		return vmfork_error_exit_status(outcome.error);

	struct streams streams = { process.interactive, process.tty, session, args->pass_eof,
				   .timeout_ms = args->timeout_ms };
	if (!process.detach)
		return attach_until_end(&outcome, &streams);
	if (globals.json)
		puts(vmfork_result_json(outcome.result));
	return 0;
}

static int exec(char **operands)
{
	return exec_in(operands[0], operands + 1, &exec_args);
}

const struct command command_exec = {
	.name = "exec",
	.operands = "VM [--] COMMAND...",
	.summary = "Run a command in a VM",
	.min_operands = 2,
	.max_operands = MANY,
	.options = options,
	.runs_guest_command = true,
	.run = exec,
};
