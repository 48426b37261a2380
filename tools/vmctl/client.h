/* vmctl's use of libvmfork: the one store, and calls whose errors and warnings get printed. */
#pragma once

#include <vmfork.h>

#include "output.h"

struct outcome {
	struct vmfork_result *result;
	struct vmfork_error *error;
};

void outcome_free(struct outcome *outcome);
#define auto_outcome __attribute__((cleanup(outcome_free)))

/* Prints the error or the warnings of a call that returned `status`. Returns 0 or FAILED. */
int outcome_check(const struct outcome *outcome, int status);
/* The result, as a new reference. */
json_t *outcome_json(const struct outcome *outcome);
/* Prints `line`; or with --json the result, on one line. */
void outcome_print(const struct outcome *outcome, const char *line);

/*
 * Opens the store on first use, with VMFORK_OPEN_* flags, and always so that the daemon undoes a
 * call that vmctl does not live to finish. Returns NULL after reporting a failure.
 */
struct vmfork_store *client_open(uint32_t flags);
void client_close(void);

/* Sets a parameter to text that the user typed. Returns 0, or FAILED if it is not UTF-8. */
int params_set_text(json_t *params, const char *key, const char *text);

/* Calls a method. `params` may be NULL. Returns 0 or FAILED. */
int client_call(const char *method, const json_t *params, struct outcome *outcome);
/* The same, with the parameter "vm". Takes `more`, the other parameters, which may be NULL. */
int client_call_vm(const char *method, const char *vm, json_t *more, struct outcome *outcome);
/* The same, but gives the result as a new reference; or NULL. */
json_t *client_ask_vm(const char *method, const char *vm, json_t *more);
/* Begins a call, for vmfork_request_wait(). Returns 0 or FAILED. */
int client_start(const char *method, const json_t *params, struct vmfork_request **request);
/* The array `field` of a method's result, as a new reference; or NULL. Takes `params`. */
json_t *client_list(const char *method, json_t *params, const char *field);

/* And is not about to restart. */
bool vm_has_ended(const json_t *vm);
/* The exit code of a VM that has ended, 0 if it has none; or FAILED, with why, if it failed. */
int vm_exit_code(const json_t *vm);
