/* vmctl run */
#include <string.h>

#include "arch/host.h"
#include "base/units.h"
#include "base/util.h"
#include "command.h"
#include "env.h"
#include "foreground.h"
#include "limit_options.h"
#include "network.h"
#include "process.h"
#include "pull.h"
#include "terminal.h"

static struct process_args process;
static struct vmfork_run_options request = { .size = sizeof(request) };
static struct network_args network = { .idle_timeout_ms = NOT_GIVEN };
static struct pull pull = { .policy = "missing" };
static struct list labels, copies, disks, volumes, tmpfs, hosts, dns, dns_search, sysctls, ulimits;
static uint64_t cpus, stop_timeout_ms = NOT_GIVEN;
static const char *allow_fork, *entrypoint[2], *health_command[] = { "/bin/sh", "-c", NULL, NULL };
static bool auto_remove, no_agent, no_health_check, wait_healthy, publish_all, read_only;

static const struct option options[] = {
	{ "image", 0, "REF", "The image, if it is not the first operand", .text = &pull.image },
	{ "rootfs", 0, "DIR|EXT4", "Boot a copy of this filesystem", .text = &request.rootfs },
	{ "from", 0, "SNAPSHOT|REF", "Continue from a snapshot, here or in a registry",
	  .text = &request.from },
	{ "name", 0, "NAME", "Name the VM", .text = &request.name },
	{ "label", 'l', "K[=V]", "Label the VM", .list = &labels },
	{ "rm", 0, NULL, "Remove the VM when it stops", .flag = &auto_remove },
	{ "cpus", 0, "N", "The number of CPUs (1)", .count = &cpus },
	{ "cpu-model", 0, "host|x86-64-v2|x86-64-v3", "The features that it sees (host)",
	  .text = &request.cpu_model },
	{ "memory", 'm', "SIZE", "The size of RAM (512M)", .size = &request.memory },
	{ "disk-size", 0, "SIZE", "The size of the disk", .size = &request.disk_size },
	{ "ram", 0, "auto|own|borrowed", "How RAM is kept (auto)", .text = &request.ram },
	{ "allow-fork", 0, "N", "Let the guest and its descendants make N VMs",
	  .text = &allow_fork },
	NETWORK_OPTIONS(network),
	PUBLISH_OPTION(network),
	{ "publish-all", 'P', NULL, "Publish the ports that the image exposes",
	  .flag = &publish_all },
	{ "hostname", 0, "NAME", "Instead of the VM's name; clones keep it",
	  .text = &request.hostname },
	{ "add-host", 0, "NAME=ADDRESS", "Add a line to /etc/hosts", .list = &hosts },
	{ "dns", 0, "ADDRESS", "A name server, instead of the host's", .list = &dns },
	{ "dns-search", 0, "DOMAIN", "A domain in which to look for names", .list = &dns_search },
	LIMIT_OPTIONS(request),
	PROCESS_OPTIONS(process),
	{ "entrypoint", 0, "PROGRAM", "Instead of the image's; \"\" for none", .text = entrypoint },
	{ "pull", 0, "missing|always|never", "When to pull from a registry (missing)",
	  .text = &pull.policy },
	INSECURE_OPTION(pull),
	{ "volume", 'v', "HOST|NAME:GUEST[:ro|:O]", "Share a folder, or a named volume",
	  .list = &volumes },
	{ "tmpfs", 0, "GUEST[:OPTIONS]", "Mount a filesystem in RAM", .list = &tmpfs },
	{ "read-only", 0, NULL, "Mount the root disk read-only", .flag = &read_only },
	{ "sysctl", 0, "KEY=VALUE", "Set a parameter of the guest's kernel", .list = &sysctls },
	{ "ulimit", 0, "NAME=SOFT[:HARD]", "Limit the guest's processes", .list = &ulimits },
	{ "copy", 0, "HOST:GUEST", "Put a file or a directory in first", .list = &copies },
	{ "disk", 0, "FILE[:ro]", "Add a copy of this disk: vdb, vdc, ...", .list = &disks },
	{ "restart", 0, "POLICY", "no, always or on-failure[:COUNT]", .text = &request.restart },
	{ "stop-signal", 0, "SIGNAL", "What asks the command to stop",
	  .text = &request.stop_signal },
	{ "stop-timeout", 0, "DURATION", "How long it then has (10s)",
	  .duration = &stop_timeout_ms },
	{ "wait", 0, NULL, "Return once it is healthy", .flag = &wait_healthy },
	{ "health-cmd", 0, "SCRIPT", "It is healthy while this succeeds",
	  .text = &health_command[2] },
	{ "health-interval", 0, "DURATION", "Between checks (30s)",
	  .duration = &request.health_interval_ms },
	{ "health-timeout", 0, "DURATION", "For one check (30s)",
	  .duration = &request.health_timeout_ms },
	{ "health-retries", 0, "N", "Failures that make it unhealthy (3)",
	  .count = &request.health_retries },
	{ "health-start-period", 0, "DURATION", "In which failures do not count",
	  .duration = &request.health_start_period_ms },
	{ "health-start-interval", 0, "DURATION", "Between checks in that period",
	  .duration = &request.health_start_interval_ms },
	{ "no-healthcheck", 0, NULL, "Ignore the image's health check", .flag = &no_health_check },
	{ "kernel", 0, "FILE", "Boot this " KERNEL_FORMATS " kernel", .text = &request.kernel },
	{ "initrd", 0, "FILE", "Load this initramfs", .text = &request.initrd },
	{ "append", 0, "ARGS", "Add to the kernel's command line", .text = &request.append },
	{ "init", 0, "PATH", "Run this program as PID 1", .text = &request.init },
	{ "no-agent", 0, NULL, "The guest has no agent, so no exec or cp", .flag = &no_agent },
	{ 0 },
};

static bool has_source(void)
{
	return pull.image || request.rootfs || request.from || no_agent;
}

static int check_arguments(bool has_command)
{
	if (request.init && request.init[0] != '/')
		return fail(
			"--init takes the path of a program to be PID 1; a VM always has an init "
			"that reaps processes, so leave Docker's --init out");
	if (!has_source())
		return fail("nothing to boot: give an image, --rootfs DIR|EXT4 or --from "
			    "SNAPSHOT, before the command");
	if (pull.image && (request.rootfs || request.from))
		return fail("a VM has one source: give --image, --rootfs or --from");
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

static void describe_service(void)
{
	request.entrypoint = !entrypoint[0] ? NULL : entrypoint + !entrypoint[0][0];
	request.copies = copies.items;
	request.disks = disks.items;
	request.volumes = volumes.items;
	request.tmpfs = tmpfs.items;
	request.extra_hosts = hosts.items;
	request.dns = dns.items;
	request.dns_search = dns_search.items;
	request.sysctls = sysctls.items;
	request.ulimits = ulimits.items;
	request.health_command = health_command[2] ? health_command : NULL;
	request.stop_timeout_ms = stop_timeout_ms == NOT_GIVEN ? 0 : MAX(stop_timeout_ms, 1);
}

static int await_health(const char *id, struct outcome *outcome)
{
	outcome_free(outcome);
	return client_call_vm("vm.wait", id, allocated(json_pack("{sb}", "healthy", true)),
			      outcome);
}

/* The user gave the VM up before seeing anything of it. With --rm it may have gone already. */
static void discard(struct vmfork_store *store, const struct outcome *started)
{
	auto_free char *params = format_text("{\"vm\":\"%s\",\"force\":true}",
					     vmfork_result_string(started->result, "id"));
	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_call(store, "vm.remove", params, NULL, &outcome.error);
	if (status != -ENOENT)
		outcome_check(&outcome, status);
}

static int stay_or_leave(struct vmfork_store *store, struct outcome *started)
{
	auto_json json_t *vm = outcome_json(started);
	const char *id = json_text(vm, "id");
	if (wait_healthy && await_health(id, started) < 0)
		return FAILED;
	if (process.detach) {
		outcome_print(started, id);
		return 0;
	}
	if (request.flags & VMFORK_RUN_ATTACH && json_is_array(json_object_get(vm, "command")))
		return foreground_command(store, id, started, process.interactive, process.tty);
	return foreground_machine(store, id, process.interactive);
}

static int run(char **command)
{
	if (!has_source() && *command && !globals.has_dashes) {
		pull.image = *command++;
		command += *command && !strcmp(*command, "--");
	}
	bool may_have_command = *command || pull.image || entrypoint[0];
	process.detach |= wait_healthy;

	auto_env struct list env = { 0 };
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store || check_arguments(may_have_command) < 0 ||
	    env_collect(&process.env_files, &process.env, &env) < 0)
		return FAILED;

	request.flags = (auto_remove ? VMFORK_RUN_AUTO_REMOVE : 0) |
			(publish_all ? VMFORK_RUN_PUBLISH_ALL : 0) |
			(read_only ? VMFORK_RUN_READ_ONLY : 0) |
			(no_agent ? VMFORK_RUN_NO_AGENT : 0) |
			(no_health_check ? VMFORK_RUN_NO_HEALTH_CHECK : 0) |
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
	describe_service();
	if (may_have_command)
		describe_streams();
	if (allow_fork && describe_allowance() < 0)
		return FAILED;

	/* Pulled from here, to show progress, and so that this user's logins apply. */
	auto_json json_t *image = pull.image ? pull_image(&pull) : NULL;
	if (pull.image && !image)
		return FAILED;
	request.image = pull.image;
	request.pull = pull.image ? "never" : NULL;

	/* No snapshot's name has either character. */
	pull.image = request.from && strpbrk(request.from, "/:") ? request.from : NULL;
	auto_json json_t *snapshot = pull.image ? pull_snapshot(&pull) : NULL;
	if (pull.image && !snapshot)
		return FAILED;
	request.from = snapshot ? json_text(snapshot, "name") : request.from;

	/* Before the boot, so that a Ctrl-C during it does not orphan the VM. */
	if (!process.detach && signals_catch() < 0)
		return FAILED;
	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_run(store, &request, &outcome.result, &outcome.error);
	if (status == 0 && signals_interruption())
		discard(store, &outcome);
	signals_die_if_interrupted();
	if (outcome_check(&outcome, status) < 0)
		return vmfork_error_exit_status(outcome.error);
	return stay_or_leave(store, &outcome);
}

const struct command command_run = {
	.name = "run",
	.operands = "[IMAGE] [--] [COMMAND...]",
	.summary = "Boot a VM from an image or a filesystem, or continue from a snapshot",
	.max_operands = MANY,
	.options = options,
	.runs_guest_command = true,
	.run = run,
};
