/* vmctl cp */
#include <string.h>

#include "base/util.h"
#include "client.h"
#include "command.h"
#include "terminal.h"

static volatile int transfer = -1;
static struct vmfork_copy_options request = { .size = sizeof(request), .socket = &transfer };

static const struct option options[] = {
	{ "stall-timeout", 0, "DURATION", "Give up if nothing moves for this long (5m)",
	  .duration = &request.stall_ms },
	{ 0 },
};

/* Cuts "VM:PATH" in two and returns PATH. NULL for a host path, which "./" makes of any name. */
static char *split_guest_path(char *operand)
{
	char *colon = operand + strcspn(operand, ":/");
	if (*colon != ':' || colon == operand || operand[0] == '.')
		return NULL;
	*colon = '\0';
	return colon + 1;
}

static int cp(char **operands)
{
	const char *from_guest = split_guest_path(operands[0]);
	const char *to_guest = split_guest_path(operands[1]);
	if (!from_guest == !to_guest)
		return fail("exactly one side of a copy must be VM:PATH; "
			    "write a host path that has a colon as ./PATH");

	const char *vm = operands[from_guest ? 0 : 1], *host = operands[from_guest ? 1 : 0];
	const char *guest = from_guest ? from_guest : to_guest;
	if (!*host || !*guest)
		return fail("the path %s is empty: give one", *host ? "in the VM" : "on the host");
	if (!strcmp(host, "-"))
		return fail("cp does not stream archives: pipe tar through `vmctl exec -i`");

	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store || signals_catch_to_cut(&transfer) < 0)
		return FAILED;
	/* As with Docker, a path in the guest starts from its root. */
	auto_free char *path = format_text("%s%s", *guest == '/' ? "" : "/", guest);
	auto_outcome struct outcome outcome = { 0 };
	int status = from_guest ? vmfork_copy_out(store, vm, path, host, &request, &outcome.error)
				: vmfork_copy_in(store, vm, host, path, &request, &outcome.error);
	signals_die_if_interrupted();
	if (status == 0 && globals.json)
		puts("{}");
	return outcome_check(&outcome, status);
}

const struct command command_cp = {
	.name = "cp",
	.operands = "[VM:]SOURCE [VM:]DESTINATION",
	.summary = "Copy a file or a tree into or out of a VM",
	.min_operands = 2,
	.max_operands = 2,
	.options = options,
	.run = cp,
};
