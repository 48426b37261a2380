/* Calls to vmforkd through libvmfork, from any thread. */
#pragma once

#include <vmfork.h>

#include "sandbox/service.h"

struct call {
	const char *method;
	json_t *params; /* Taken. May be NULL. */
	uint64_t timeout_ms;
	bool wants_fd;

	/* Set by the call. */
	int fd;
	int exit_status; /* Of a command that could not start. */
};

/* Returns the result, or NULL. */
json_t *backend_call(struct call *call, struct error *err);

/* The same for a call with no descriptor and no timeout. */
json_t *backend_ask(const char *method, json_t *params, struct error *err);
int backend_do(const char *method, json_t *params, struct error *err);

/* If it fails, the VM is a stray, and the reconciler removes it later. */
void backend_remove(const char *vm);

int backend_open_file(const char *vm, const char *path, const struct vmfork_file_options *options,
		      struct vmfork_file **file, struct error *err);

/* Passes on `status` of a library call, as a failure of ours if it is one. Frees *error. */
int backend_check(int status, struct vmfork_error **error, struct error *err);

/* The same for a transfer that bypasses the daemon: its loss is the guest's, and is EHOSTDOWN. */
int backend_check_guest(int status, struct vmfork_error **error, struct error *err);

/* Whether a call failed only because there was no daemon to take it. */
static inline bool backend_is_away(const struct error *err)
{
	return err->code == ECONNREFUSED || err->code == EAGAIN;
}

/* Whether any call has missed or lost the daemon since this was last asked. */
bool backend_was_interrupted(void);

/* As with vmctl, a call starts the daemon; but not one from a thread that has called this. */
void backend_work_in_background(void);
