/* The commands that do one thing to each of several VMs, and print those that it worked for. */
#include "base/util.h"
#include "client.h"
#include "command.h"

#define UNSET UINT64_MAX

static uint64_t stop_timeout_ms = UNSET;
static bool force;
static const char *kill_signal;

static int print_if_done(const struct outcome *outcome, int status, const char *vm)
{
	if (status == 0)
		outcome_print(outcome, vm);
	return status;
}

typedef int plain_call(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		       struct vmfork_error **error);

static int call_and_print(plain_call *call, struct vmfork_store *store, const char *vm)
{
	auto_outcome struct outcome outcome = { 0 };
	int status = call(store, vm, &outcome.result, &outcome.error);
	return print_if_done(&outcome, outcome_check(&outcome, status), vm);
}

static int pause_one(struct vmfork_store *store, const char *vm)
{
	return call_and_print(vmfork_pause, store, vm);
}

static int resume_one(struct vmfork_store *store, const char *vm)
{
	return call_and_print(vmfork_resume, store, vm);
}

static int hibernate_one(struct vmfork_store *store, const char *vm)
{
	return call_and_print(vmfork_hibernate, store, vm);
}

static int wake_one(struct vmfork_store *store, const char *vm)
{
	return call_and_print(vmfork_wake, store, vm);
}

static int rm_one(struct vmfork_store *store, const char *vm)
{
	struct vmfork_remove_options options = { sizeof(options), force ? VMFORK_REMOVE_FORCE : 0 };
	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_remove(store, vm, &options, &outcome.result, &outcome.error);
	return print_if_done(&outcome, outcome_check(&outcome, status), vm);
}

static int call_stop(const char *vm, struct outcome *outcome)
{
	json_t *more = NULL;
	if (stop_timeout_ms != UNSET)
		more = allocated(json_pack("{sI}", "timeout_ms", (json_int_t)stop_timeout_ms));
	return client_call_vm("vm.stop", vm, more, outcome);
}

static int stop_one(struct vmfork_store *store, const char *vm)
{
	(void)store;
	auto_outcome struct outcome outcome = { 0 };
	return print_if_done(&outcome, call_stop(vm, &outcome), vm);
}

static int kill_one(struct vmfork_store *store, const char *vm)
{
	(void)store;
	auto_json json_t *more = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	if (kill_signal && params_set_text(more, "signal", kill_signal) < 0)
		return FAILED;
	return print_if_done(&outcome, client_call_vm("vm.kill", vm, take_ptr(more), &outcome), vm);
}

static int start_one(struct vmfork_store *store, const char *vm)
{
	(void)store;
	auto_outcome struct outcome outcome = { 0 };
	return print_if_done(&outcome, client_call_vm("vm.start", vm, NULL, &outcome), vm);
}

static int restart_one(struct vmfork_store *store, const char *vm)
{
	auto_json json_t *found = client_ask_vm("vm.inspect", vm, NULL);
	auto_outcome struct outcome outcome = { 0 };
	if (json_is_true(json_object_get(found, "auto_remove")))
		return fail("%s was run with --rm, so a restart would remove it", vm);
	return !found || call_stop(vm, &outcome) < 0 ? FAILED : start_one(store, vm);
}

static int wait_one(struct vmfork_store *store, const char *vm)
{
	(void)store;
	auto_outcome struct outcome outcome = { 0 };
	if (client_call_vm("vm.wait", vm, NULL, &outcome) < 0)
		return FAILED;

	auto_json json_t *ended = outcome_json(&outcome);
	int code = vm_exit_code(ended);
	if (globals.json)
		puts(vmfork_result_json(outcome.result));
	else if (code >= 0)
		printf("%d\n", code);
	return code < 0 ? FAILED : 0;
}

static const struct option stop_options[] = {
	{ "time", 't', "DURATION", "How long processes have after SIGTERM (10s)",
	  .duration = &stop_timeout_ms },
	{ "timeout", 0, "DURATION", .duration = &stop_timeout_ms },
	{ 0 },
};

static const struct option kill_options[] = {
	{ "signal", 's', "SIGNAL", "By name or number (KILL)", .text = &kill_signal },
	{ 0 },
};

static const struct option rm_options[] = {
	{ "force", 'f', NULL, "Even if it has not stopped", .flag = &force },
	{ 0 },
};

const struct command command_pause = {
	.name = "pause",
	.operands = "VM...",
	.summary = "Freeze VMs",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = pause_one,
};

const struct command command_resume = {
	.name = "resume",
	.operands = "VM...",
	.summary = "Let paused VMs go on",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = resume_one,
};

const struct command command_hibernate = {
	.name = "hibernate",
	.operands = "VM...",
	.summary = "Save VMs to the store, until a packet or an exec wakes them",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = hibernate_one,
};

const struct command command_wake = {
	.name = "wake",
	.operands = "VM...",
	.summary = "Let hibernated VMs go on",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = wake_one,
};

const struct command command_stop = {
	.name = "stop",
	.operands = "VM...",
	.summary = "Shut VMs down, and keep their disks",
	.min_operands = 1,
	.max_operands = MANY,
	.options = stop_options,
	.run_each = stop_one,
};

const struct command command_start = {
	.name = "start",
	.operands = "VM...",
	.summary = "Boot stopped VMs from their disks",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = start_one,
};

const struct command command_wait = {
	.name = "wait",
	.operands = "VM...",
	.summary = "Wait until VMs stop, and print their exit codes",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = wait_one,
};

const struct command command_rm = {
	.name = "rm",
	.operands = "VM...",
	.summary = "Remove VMs and their disks",
	.min_operands = 1,
	.max_operands = MANY,
	.options = rm_options,
	.run_each = rm_one,
};

const struct command command_unpause = {
	.name = "unpause",
	.operands = "VM...",
	.summary = "The same as resume",
	.min_operands = 1,
	.max_operands = MANY,
	.run_each = resume_one,
};

const struct command command_kill = {
	.name = "kill",
	.operands = "VM...",
	.summary = "Signal VMs' main commands",
	.min_operands = 1,
	.max_operands = MANY,
	.options = kill_options,
	.run_each = kill_one,
};

const struct command command_restart = {
	.name = "restart",
	.operands = "VM...",
	.summary = "Stop VMs, and boot them again",
	.min_operands = 1,
	.max_operands = MANY,
	.options = stop_options,
	.run_each = restart_one,
};
