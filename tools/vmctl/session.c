/* vmctl attach */
#include <string.h>

#include "attach.h"
#include "command.h"
#include "terminal.h"

static struct streams streams = { .session = true };
static const char *signal_name;

static const struct option options[] = {
	EOF_OPTION(streams),
	{ "signal", 's', "SIGNAL", "Send this first, such as INT or KILL", .text = &signal_name },
	{ 0 },
};

static int parse_signal(const char *text)
{
	const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
	for (int number = 1; number < NSIG; number++) {
		char digits[16];
		(void)snprintf(digits, sizeof(digits), "%d", number);
		const char *known = sigabbrev_np(number);
		if (!strcmp(text, digits) || (known && !strcasecmp(name, known)))
			return number;
	}
	return fail("--signal: \"%s\" is not a signal: give a name such as INT, or a number", text);
}

static int attach(char **operands)
{
	if (signal_name && (streams.first_signal = parse_signal(signal_name)) < 0)
		return FAILED;
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;

	struct winsize size = terminal_size();
	struct vmfork_attach_options request = {
		.size = sizeof(request),
		.rows = size.ws_row,
		.cols = size.ws_col,
	};
	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome, vmfork_attach(store, operands[0], operands[1], &request,
						  &outcome.result, &outcome.error)) < 0)
		return FAILED;

	auto_json json_t *session = outcome_json(&outcome);
	streams.input = json_is_true(json_object_get(session, "stdin"));
	streams.tty = json_is_true(json_object_get(session, "tty"));
	return attach_until_end(&outcome, &streams);
}

const struct command command_attach = {
	.name = "attach",
	.operands = "VM SESSION",
	.summary = "Continue a session; Ctrl-] or the end of the input detaches",
	.min_operands = 2,
	.max_operands = 2,
	.options = options,
	.streams_guest_command = true,
	.run = attach,
};
