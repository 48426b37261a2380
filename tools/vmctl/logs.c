/* vmctl logs and vmctl console: a VM's plain bytes. */
#include "attach.h"
#include "base/util.h"
#include "command.h"
#include "log_options.h"

static int show(const char *method, const char *vm, json_t *more, bool input)
{
	auto_outcome struct outcome outcome = { 0 };
	if (client_call_vm(method, vm, more, &outcome) < 0)
		return FAILED;
	if (input && isatty(STDIN_FILENO))
		report("connected to %s; Ctrl-] detaches", vm);

	auto_fd int fd = vmfork_result_take_fd(outcome.result);
	enum attach_end end = attach_bytes(fd, input, NULL);
	if (end == ATTACH_DETACHED)
		fputc('\n', stderr);
	if (end == ATTACH_NO_READER)
		return EXIT_BROKEN_PIPE;
	return end == ATTACH_FAILED ? FAILED : 0;
}

static int logs(char **operands)
{
	json_t *params = log_params();
	return params ? show("vm.logs", operands[0], params, false) : FAILED;
}

static int console(char **operands)
{
	return show("vm.console", operands[0], NULL, true);
}

const struct command command_logs = {
	.name = "logs",
	.operands = "VM",
	.summary = "Print a VM's console and main command's output",
	.min_operands = 1,
	.max_operands = 1,
	.options = log_options,
	.run = logs,
};

const struct command command_console = {
	.name = "console",
	.operands = "VM",
	.summary = "Connect to a VM's serial port; Ctrl-] detaches",
	.min_operands = 1,
	.max_operands = 1,
	.run = console,
};
