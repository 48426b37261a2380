/* vmctl run */
#include <string.h>

#include "base/util.h"
#include "command.h"
#include "env.h"
#include "foreground.h"
#include "network.h"
#include "process.h"
#include "terminal.h"
#include "units.h"

static struct process_args process;
static struct vmfork_run_options request = { .size = sizeof(request) };
static struct network_args network = { .idle_timeout_ms = NOT_GIVEN };
static struct list labels;
static uint64_t cpus;
static const char *allow_fork;
static bool auto_remove, no_agent;

static const struct option options[] = {
	{ "rootfs", 0, "DIR|EXT4", "Boot a copy of this filesystem", .text = &request.rootfs },
	{ "from", 0, "SNAPSHOT", "Continue from a snapshot", .text = &request.from },
	{ "name", 0, "NAME", "Name the VM", .text = &request.name },
	{ "label", 'l', "K[=V]", "Label the VM", .list = &labels },
	{ "rm", 0, NULL, "Remove the VM when it stops", .flag = &auto_remove },
	{ "cpus", 0, "N", "The number of CPUs (1)", .count = &cpus },
	{ "memory", 'm', "SIZE", "The size of RAM (512M)", .size = &request.memory },
	{ "disk-size", 0, "SIZE", "The size of the disk", .size = &request.disk_size },
	{ "ram", 0, "auto|own|borrowed", "How RAM is kept (auto)", .text = &request.ram },
	{ "allow-fork", 0, "N", "Let the guest and its descendants make N VMs",
	  .text = &allow_fork },
	NETWORK_OPTIONS(network),
	PUBLISH_OPTION(network),
	PROCESS_OPTIONS(process),
	{ "kernel", 0, "FILE", "Boot this ELF or bzImage kernel", .text = &request.kernel },
	{ "initrd", 0, "FILE", "Load this initramfs", .text = &request.initrd },
	{ "append", 0, "ARGS", "Add to the kernel's command line", .text = &request.append },
	{ "init", 0, "PATH", "Run this program as PID 1", .text = &request.init },
	{ "no-agent", 0, NULL, "The guest has no agent, so no exec or cp", .flag = &no_agent },
	{ 0 },
};

static int check_arguments(bool has_command)
{
	if (!request.rootfs && !request.from && !no_agent)
		return fail("nothing to boot: give --rootfs DIR|EXT4 or --from SNAPSHOT, "
			    "before the command");
	for (size_t i = 0; i < labels.count; i++)
		if (strcspn(labels.items[i], "=") == 0)
			return fail("--label \"%s\" has no key: write KEY=VALUE", labels.items[i]);
	if (!has_command && !process.detach && !no_agent && process.interactive)
		return fail(
			"--interactive has no command to read the input: add one, as in `-- sh`");
	return 0;
}

static int describe_allowance(void)
{
	if (!strcmp(allow_fork, "0"))
		request.flags |= VMFORK_RUN_DENY_FORK;
	else if (parse_count(allow_fork, &request.allow_fork))
		return fail("--allow-fork: \"%s\" is not a number of VMs", allow_fork);
	return 0;
}

static void describe_streams(void)
{
	struct winsize size = process.tty ? terminal_size() : (struct winsize){ 0 };
	request.rows = size.ws_row;
	request.cols = size.ws_col;
	request.flags |= (process.detach ? 0 : VMFORK_RUN_ATTACH) |
			 (process.interactive ? VMFORK_RUN_STDIN : 0) |
			 (process.tty ? VMFORK_RUN_TTY : 0);
}

static int run(char **command)
{
	auto_env struct list env = { 0 };
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store || check_arguments(*command) < 0 ||
	    env_collect(&process.env_files, &process.env, &env) < 0)
		return FAILED;

	request.flags = (auto_remove ? VMFORK_RUN_AUTO_REMOVE : 0) |
			(no_agent ? VMFORK_RUN_NO_AGENT : 0) |
			(globals.require_reflink ? VMFORK_RUN_REQUIRE_REFLINK : 0);
	request.labels = labels.items;
	request.command = (const char *const *)command;
	request.env = env.items;
	request.workdir = process.workdir;
	request.user = process.user;
	request.network = network.network;
	request.allow = network_list(&network.allow);
	request.ports = network_list(&network.ports);
	request.idle_timeout_ms = network_idle_timeout(&network);
	request.cpus = (uint32_t)cpus;
	if (*command)
		describe_streams();
	if (allow_fork && describe_allowance() < 0)
		return FAILED;

	/* Before the boot, so that a Ctrl-C during it does not orphan the VM. */
	if (!process.detach && signals_catch() < 0)
		return FAILED;
	auto_outcome struct outcome outcome = { 0 };
	if (outcome_check(&outcome, vmfork_run(store, &request, &outcome.result, &outcome.error)) <
	    0)
		return vmfork_error_exit_status(outcome.error);

	const char *id = vmfork_result_string(outcome.result, "id");
	if (!id)
		return fail("vmforkd's answer to vm.run has no \"id\"");
	if (process.detach) {
		outcome_print(&outcome, id);
		return 0;
	}
	if (*command)
		return foreground_command(store, id, &outcome, process.interactive, process.tty);
	return foreground_machine(store, id, process.interactive);
}

const struct command command_run = {
	.name = "run",
	.operands = "[--] [COMMAND...]",
	.summary = "Boot a VM, or continue from a snapshot",
	.max_operands = MANY,
	.options = options,
	.runs_guest_command = true,
	.run = run,
};
