/* vmctl fork */
#include "client.h"
#include "command.h"
#include "limit_options.h"
#include "network.h"

static struct vmfork_fork_options request = { .size = sizeof(request) };
static struct network_args network = { .idle_timeout_ms = NOT_GIVEN };
static bool paused, share_volumes;

static const struct option options[] = {
	{ "count", 'n', "N", "Make N children, named NAME-1, NAME-2, ...",
	  .count = &request.count },
	{ "name", 0, "NAME", "Name the child", .text = &request.name },
	{ "ram", 0, "auto|own|borrowed", "How the children's RAM is kept (auto)",
	  .text = &request.ram },
	{ "paused", 0, NULL, "Leave the children paused", .flag = &paused },
	{ "share-volumes", 0, NULL, "Let them write the host's folders, not copies",
	  .flag = &share_volumes },
	NETWORK_OPTIONS(network),
	PUBLISH_OPTION(network),
	LIMIT_OPTIONS(request),
	{ 0 },
};

static int fork_vm(char **operands)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;

	request.flags = (paused ? VMFORK_FORK_PAUSED : 0) |
			(share_volumes ? VMFORK_FORK_SHARE_VOLUMES : 0) |
			(globals.require_reflink ? VMFORK_FORK_REQUIRE_REFLINK : 0);
	request.network = network.network;
	request.allow = network_list(&network.allow);
	request.ports = network_list(&network.ports);
	request.idle_timeout_ms = network_idle_timeout(&network);
	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome, vmfork_fork(store, operands[0], &request, &outcome.result,
						&outcome.error)) < 0)
		return FAILED;

	if (globals.json) {
		puts(vmfork_result_json(outcome.result));
		return 0;
	}
	const char *child;
	for (size_t i = 0; (child = vmfork_result_item(outcome.result, "children", i)); i++)
		puts(child);
	return 0;
}

const struct command command_fork = {
	.name = "fork",
	.operands = "VM",
	.summary = "Branch a VM, and print the children's ids",
	.min_operands = 1,
	.max_operands = 1,
	.options = options,
	.run = fork_vm,
};
