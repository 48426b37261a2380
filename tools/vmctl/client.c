#include "client.h"

#include <string.h>

#include "base/util.h"
#include "command.h"

static struct vmfork_store *the_store;

void outcome_free(struct outcome *outcome)
{
	vmfork_result_free(outcome->result);
	vmfork_error_free(outcome->error);
	*outcome = (struct outcome){ 0 };
}

/* Each service of a stack may get the same. */
static void warn_once(const char *warning)
{
	static json_t *shown;

	shown = shown ?: allocated(json_object());
	if (!json_object_get(shown, warning))
		report("warning: %s", warning);
	json_object_set_new(shown, warning, json_true());
}

int outcome_check(const struct outcome *outcome, int status)
{
	if (status < 0) {
		/* What follows the first line is a guest's last words. */
		const char *message = vmfork_error_message(outcome->error);
		size_t length = strcspn(message, "\n");
		report("%.*s", (int)length, message);
		report_quote(message + length);
		return FAILED;
	}

	const char *warning;
	for (size_t i = 0; outcome->result && (warning = vmfork_result_warning(outcome->result, i));
	     i++)
		warn_once(warning);
	return 0;
}

json_t *outcome_json(const struct outcome *outcome)
{
	return allocated(json_loads(vmfork_result_json(outcome->result), JSON_ALLOW_NUL, NULL));
}

void outcome_print(const struct outcome *outcome, const char *line)
{
	puts(globals.json ? vmfork_result_json(outcome->result) : line);
}

struct vmfork_store *client_open(uint32_t flags)
{
	struct vmfork_open_options options = { sizeof(options),
					       flags | VMFORK_OPEN_CANCEL_ON_HANGUP,
					       globals.store };
	auto_outcome struct outcome outcome = { 0 };
	if (!the_store)
		outcome_check(&outcome, vmfork_open(&options, &the_store, &outcome.error));
	return the_store;
}

void client_close(void)
{
	vmfork_close(take_ptr(the_store));
}

int params_set_text(json_t *params, const char *key, const char *text)
{
	if (json_object_set_new(params, key, json_string(text)) < 0)
		return fail("%s \"%s\" is not UTF-8 text: check its spelling", key, text);
	return 0;
}

int client_call(const char *method, const json_t *params, struct outcome *outcome)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;
	auto_free char *text = params ? allocated(json_dumps(params, JSON_COMPACT)) : NULL;
	return outcome_check(outcome,
			     vmfork_call(store, method, text, &outcome->result, &outcome->error));
}

int client_call_vm(const char *method, const char *vm, json_t *more, struct outcome *outcome)
{
	auto_json json_t *params = more ? more : allocated(json_object());
	if (params_set_text(params, "vm", vm) < 0)
		return FAILED;
	return client_call(method, params, outcome);
}

json_t *client_ask_vm(const char *method, const char *vm, json_t *more)
{
	auto_outcome struct outcome outcome = { 0 };
	return client_call_vm(method, vm, more, &outcome) < 0 ? NULL : outcome_json(&outcome);
}

int client_start(const char *method, const json_t *params, struct vmfork_request **request)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;
	auto_free char *text = allocated(json_dumps(params, JSON_COMPACT));
	auto_outcome struct outcome outcome = { 0 };
	return outcome_check(
		&outcome, vmfork_request_start(store, method, text, NULL, request, &outcome.error));
}

json_t *client_list(const char *method, json_t *params, const char *field)
{
	auto_outcome struct outcome outcome = { 0 };
	int status = client_call(method, params, &outcome);
	json_decref(params);
	if (status < 0)
		return NULL;

	auto_json json_t *result = outcome_json(&outcome);
	json_t *list = json_object_get(result, field);
	if (json_is_array(list))
		return json_incref(list);
	report("vmforkd's answer to %s has no \"%s\"", method, field);
	return NULL;
}

bool vm_has_ended(const json_t *vm)
{
	const char *state = json_text(vm, "state");
	return (!strcmp(state, "stopped") || !strcmp(state, "failed")) &&
	       !json_is_true(json_object_get(vm, "restarting"));
}

int vm_exit_code(const json_t *vm)
{
	if (strcmp(json_text(vm, "state"), "failed"))
		return (int)(json_integer_value(json_object_get(vm, "exit_code")) & UINT8_MAX);
	report("%s failed: %s", json_text(vm, "name"), json_text(vm, "error"));
	report_quote(json_text(vm, "console_tail"));
	return FAILED;
}
