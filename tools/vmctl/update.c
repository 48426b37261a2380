/* vmctl update */
#include "client.h"
#include "command.h"
#include "limit_options.h"
#include "network.h"

static struct vmfork_update_options request = { .size = sizeof(request) };
static struct network_args network = { .idle_timeout_ms = NOT_GIVEN };

static const struct option options[] = {
	{ "ram", 0, "own|borrowed", "Move its RAM to a file of its own, or freeze it",
	  .text = &request.ram },
	NETWORK_OPTIONS(network),
	LIMIT_OPTIONS(request),
	{ 0 },
};

static int update(struct vmfork_store *store, const char *vm)
{
	request.flags = globals.require_reflink ? VMFORK_UPDATE_REQUIRE_REFLINK : 0;
	request.network = network.network;
	request.allow = network_list(&network.allow);
	request.idle_timeout_ms = network_idle_timeout(&network);
	if (!request.ram && !request.network && !request.allow && !request.idle_timeout_ms &&
	    !request.cpu_quota && !request.host_memory && !request.io_bps && !request.io_iops)
		return fail(
			"nothing to change in %s: give --ram, --network, --allow, --idle-timeout "
			"or a limit",
			vm);

	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome,
			  vmfork_update(store, vm, &request, &outcome.result, &outcome.error)) < 0)
		return FAILED;
	outcome_print(&outcome, vm);
	return 0;
}

const struct command command_update = {
	.name = "update",
	.operands = "VM...",
	.summary = "Change VMs, even as they run",
	.min_operands = 1,
	.max_operands = MANY,
	.options = options,
	.run_each = update,
};
