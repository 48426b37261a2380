/* vmctl events and vmctl metrics */
#include "base/util.h"
#include "client.h"
#include "command.h"

static const char *since;

static void print_event(const struct vmfork_result *event)
{
	static const char *const words[] = { "time", "type", "name", "snapshot" };
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		const char *text = vmfork_result_string(event, words[i]);
		auto_free char *safe = text ? printable(text, NULL) : NULL;
		if (safe)
			printf("%s%s", i ? " " : "", safe);
	}
	int64_t exit_code;
	if (vmfork_result_number(event, "exit_code", &exit_code) == 0)
		printf(" %jd", (intmax_t)exit_code);
	putchar('\n');
}

static int follow(struct vmfork_events *events)
{
	while (fflush(stdout) == 0) {
		auto_outcome struct outcome outcome = { 0 };
		if (outcome_check(&outcome,
				  vmfork_events_wait(events, &outcome.result, &outcome.error)) < 0)
			return FAILED;
		if (globals.json)
			puts(vmfork_result_json(outcome.result));
		else
			print_event(outcome.result);
	}
	return 0;
}

static int events(char **operands)
{
	(void)operands;
	char *end = NULL;
	struct vmfork_events_options options = { sizeof(options),
						 .cursor = since ? strtoull(since, &end, 10) : 0 };
	if (since && (*end || options.cursor == 0))
		return fail("--since: \"%s\" is no cursor: give 1, or one that --json has printed",
			    since);

	/* A subscription waits for a daemon, and does not start one. */
	auto_outcome struct outcome outcome = { 0 };
	struct vmfork_events *subscription;
	if (client_call("version", NULL, &outcome) < 0 ||
	    outcome_check(&outcome, vmfork_events_open(client_open(0), &options, &subscription,
						       &outcome.error)) < 0)
		return FAILED;
	int status = follow(subscription);
	vmfork_events_close(subscription);
	return status;
}

static int metrics(char **operands)
{
	(void)operands;
	auto_outcome struct outcome outcome = { 0 };
	if (client_call("metrics", NULL, &outcome) < 0)
		return FAILED;
	auto_json json_t *result = outcome_json(&outcome);
	if (globals.json)
		print_json(result);
	else
		fputs(json_text(result, "text"), stdout);
	return 0;
}

static const struct option options[] = {
	{ "since", 0, "CURSOR", "Begin after this event; 1 is the beginning", .text = &since },
	{ 0 },
};

const struct command command_events = {
	.name = "events",
	.summary = "Print what happens to VMs, until interrupted",
	.options = options,
	.run = events,
};

const struct command command_metrics = {
	.name = "metrics",
	.summary = "Print the daemon's metrics, for Prometheus",
	.run = metrics,
};
