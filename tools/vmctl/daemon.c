/* vmctl daemon start and vmctl daemon stop */
#include <poll.h>
#include <string.h>
#include <sys/pidfd.h>

#include "base/util.h"
#include "client.h"
#include "command.h"

static bool hibernate;

static const struct option stop_options[] = {
	{ "hibernate", 0, NULL, "Hibernate every VM first, as before a reboot",
	  .flag = &hibernate },
	{ 0 },
};

static int start(char **operands)
{
	(void)operands;
	auto_outcome struct outcome outcome = { 0 };
	if (client_call("version", NULL, &outcome) < 0)
		return FAILED;
	if (globals.json)
		puts(vmfork_result_json(outcome.result));
	return 0;
}

static int wait_until_gone(pid_t pid)
{
	auto_fd int process = pidfd_open(pid, 0);
	if (process < 0 && errno == ESRCH)
		return 0;
	if (process < 0 || TEMP_FAILURE_RETRY(poll(&(struct pollfd){ process, POLLIN }, 1, -1)) < 0)
		return fail("waiting for vmforkd, process %d: %s", pid, strerror(errno));
	return 0;
}

static int stop(char **operands)
{
	(void)operands;
	/* VMs run on without a daemon, so hibernating them may need one started. */
	struct vmfork_store *store = client_open(hibernate ? VMFORK_OPEN_START_DAEMON : 0);
	if (!store)
		return FAILED;

	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_call(store, "daemon.stop", hibernate ? "{\"hibernate\":true}" : NULL,
				 &outcome.result, &outcome.error);
	if (status == -ECONNREFUSED && !hibernate) {
		if (globals.json)
			puts("{\"pid\":null}");
		return 0;
	}
	if (outcome_check(&outcome, status) < 0)
		return FAILED;

	auto_json json_t *result = outcome_json(&outcome);
	if (wait_until_gone((pid_t)json_integer_value(json_object_get(result, "pid"))) < 0)
		return FAILED;
	if (globals.json)
		puts(vmfork_result_json(outcome.result));
	return 0;
}

const struct command command_daemon_start = {
	.name = "daemon start",
	.summary = "Start the store's daemon, unless it is running",
	.run = start,
};

const struct command command_daemon_stop = {
	.name = "daemon stop",
	.summary = "Stop the store's daemon; VMs keep running",
	.options = stop_options,
	.run = stop,
};
