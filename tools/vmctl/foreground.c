#include "foreground.h"

#include "attach.h"
#include "base/util.h"
#include "terminal.h"

static struct {
	struct vmfork_store *store;
	char *params;
	struct vmfork_request *waiting, *stopping;
} vm;

/* The wait goes out at once: by the time that the output ends, --rm may have taken the answer. */
static void watch(struct vmfork_store *store, const char *id)
{
	auto_json json_t *params = allocated(json_pack("{ss}", "vm", id));
	vm.store = store;
	vm.params = allocated(json_dumps(params, JSON_COMPACT));
	vmfork_request_start(store, "vm.wait", vm.params, NULL, &vm.waiting, NULL);
}

static void unwatch(void)
{
	vmfork_request_free(take_ptr(vm.waiting));
	vmfork_request_free(take_ptr(vm.stopping));
	free(take_ptr(vm.params));
}

/* Does not block, so that the VM's last output can be shown. */
static void begin_stopping(void)
{
	if (vm.stopping)
		return;
	auto_outcome struct outcome outcome = { 0 };
	outcome_check(&outcome, vmfork_request_start(vm.store, "vm.stop", vm.params, NULL,
						     &vm.stopping, &outcome.error));
}

/* Sets *ended to the VM once it has ended, or leaves it NULL if the VM has been removed. */
static int await_end(json_t **ended)
{
	signals_release();
	auto_outcome struct outcome outcome = { 0 };
	int status = vm.waiting ? vmfork_request_wait(vm.waiting, &outcome.result, NULL) : FAILED;
	/* The daemon may have been restarted since. */
	if (status < 0)
		status = vmfork_call(vm.store, "vm.wait", vm.params, &outcome.result,
				     &outcome.error);
	if (status == -ENOENT)
		return 0;
	if (outcome_check(&outcome, status) < 0)
		return FAILED;
	*ended = outcome_json(&outcome);
	return 0;
}

/* Nobody is left to see the VM's output, and the guest cannot know that. */
static int abandon(enum attach_end end)
{
	auto_json json_t *ended = NULL;
	begin_stopping();
	if (vm.stopping)
		await_end(&ended);
	return end == ATTACH_NO_READER ? EXIT_BROKEN_PIPE : FAILED;
}

static int follow_command(struct outcome *started, bool input, bool tty)
{
	int status = FAILED;
	enum attach_end end = attach_command(started, &(struct streams){ input, tty }, &status);
	if (end != ATTACH_ENDED && end != ATTACH_LOST)
		return abandon(end);

	auto_json json_t *ended = NULL;
	if (await_end(&ended) < 0)
		return FAILED;
	int exit_code = vm_exit_code(ended);
	if (exit_code < 0)
		return FAILED;
	if (end == ATTACH_ENDED)
		return status;
	if (json_is_integer(json_object_get(ended, "exit_code")))
		return exit_code;
	return outcome_check(started, FAILED);
}

int foreground_command(struct vmfork_store *store, const char *id, struct outcome *started,
		       bool input, bool tty)
{
	watch(store, id);
	int status = follow_command(started, input, tty);
	unwatch();
	return status;
}

static enum attach_end show_machine(const char *id, bool console)
{
	auto_json json_t *params = allocated(console ? json_pack("{ss}", "vm", id)
						     : json_pack("{ss sb}", "vm", id, "follow", 1));
	auto_free char *text = allocated(json_dumps(params, JSON_COMPACT));
	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_call(vm.store, console ? "vm.console" : "vm.logs", text,
				 &outcome.result, &outcome.error);
	/* A brief guest may have ended already, and then only its log is left, if that. */
	if (status == -ENOENT)
		return ATTACH_ENDED;
	if (console && (status == -EBUSY || status == -EHOSTDOWN))
		return show_machine(id, false);
	if (outcome_check(&outcome, status) < 0)
		return ATTACH_FAILED;

	auto_fd int fd = vmfork_result_take_fd(outcome.result);
	return attach_bytes(fd, console, begin_stopping);
}

static int follow_machine(const char *id, bool console)
{
	enum attach_end end = show_machine(id, console);
	if (end == ATTACH_DETACHED) {
		report("detached: %s is still running", id);
		return 0;
	}
	if (end != ATTACH_ENDED)
		return abandon(end);

	auto_json json_t *ended = NULL;
	return await_end(&ended) < 0 ? FAILED : vm_exit_code(ended);
}

int foreground_machine(struct vmfork_store *store, const char *id, bool console)
{
	watch(store, id);
	int status = follow_machine(id, console);
	unwatch();
	return status;
}
