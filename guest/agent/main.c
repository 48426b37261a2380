/* The guest's init and agent, which serves wire/agent_protocol.h from a single thread. */
#include <string.h>

#include "base/util.h"
#include "boot.h"
#include "cloned.h"
#include "connect_command.h"
#include "copy.h"
#include "exec.h"
#include "folders.h"
#include "fork_command.h"
#include "forks.h"
#include "helper/helper.h"
#include "initramfs.h"
#include "log.h"
#include "mounts.h"
#include "network.h"
#include "output.h"
#include "session.h"
#include "shutdown.h"
#include "signals.h"
#include "support.h"
#include "survey.h"

static const struct request_kind {
	request_handler *handle;
	bool needs_root;
	bool starts_process;
	errand_fn *errand; /* Instead of `handle`. */
} request_kinds[] = {
	[AGENT_BOOT] = { boot_handle },
	[AGENT_CLONED] = { cloned_handle, .needs_root = true },
	[AGENT_EXEC] = { exec_handle, .needs_root = true, .starts_process = true },
	[AGENT_PUT] = { .errand = copy_run, .needs_root = true, .starts_process = true },
	[AGENT_GET] = { .errand = copy_run, .needs_root = true, .starts_process = true },
	[AGENT_SHUTDOWN] = { shutdown_handle },
	[AGENT_SESSION] = { session_handle, .needs_root = true, .starts_process = true },
	[AGENT_ATTACH] = { attach_handle, .needs_root = true },
	[AGENT_SERVE_FORKS] = { forks_handle, .needs_root = true },
	[AGENT_WOKEN] = { woken_handle, .needs_root = true },
	[AGENT_START_INIT] = { init_handle, .needs_root = true, .starts_process = true },
	[AGENT_MOUNT] = { mount_handle, .needs_root = true },
	[AGENT_LIST_FILES] = { .errand = survey_files, .needs_root = true },
	[AGENT_LIST_PROCESSES] = { .errand = survey_processes, .needs_root = true },
	[AGENT_FREEZE] = { .errand = survey_freeze, .needs_root = true, .starts_process = true },
	[AGENT_RENEW_FOLDERS] = { folders_handle_renewal, .needs_root = true },
	[AGENT_AWAIT_LINK] = { .errand = network_await_link, .needs_root = true },
	[AGENT_SIGNAL_MAIN] = { exec_signal_main, .needs_root = true },
};

static void dispatch(struct connection *connection, const struct frame *request)
{
	const struct request_kind *kind =
		request->type < ARRAY_SIZE(request_kinds) ? &request_kinds[request->type] : NULL;

	if (!kind || !(kind->handle || kind->errand))
		connection_fail(connection, STATUS_REFUSED,
				"the guest's agent is too old for this request: stop and start the "
				"VM to update it");
	else if (kind->needs_root && !boot_done())
		connection_fail(connection, STATUS_REFUSED, "the guest has not booted");
	else if (kind->starts_process && shutdown_begun())
		connection_fail(connection, STATUS_REFUSED, AGENT_SHUTTING_DOWN);
	else if (kind->errand)
		errand_start(connection, request, kind->errand);
	else
		kind->handle(connection, request);
}

int main(int argc, char **argv)
{
	if (strcmp(program_invocation_short_name, FORK_COMMAND) == 0)
		return fork_command(argc, argv);
	if (strcmp(program_invocation_name, AGENT_CONNECT_COMMAND) == 0)
		return connect_command(argc, argv);
	if (strcmp(program_invocation_name, HELPER_COMMAND) == 0)
		return helper_command(argc, argv);
	if (getpid() != 1) {
		fputs("vmfork-agent is the init of a vmfork guest, and runs only as PID 1\n",
		      stderr);
		return 1;
	}

	set_urgent(true);
	initramfs_start();
	loop_init();
	signals_watch();
	connections_listen(dispatch);
	log_open();

	for (;;) {
		loop_step();
		outputs_update();
		shutdown_advance();
	}
}
