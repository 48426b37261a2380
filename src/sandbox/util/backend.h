/* Blocking calls to vmforkd through libvmfork. Any thread may make them. */
#pragma once

#include <stdatomic.h>
#include <vmfork.h>

#include "sandbox/util/service.h"

struct call {
	const char *method;
	json_t *params; /* The call takes this reference. May be NULL. */
	uint64_t timeout_ms;
	bool wants_fd;

	/* Set by the call. */
	int fd;
	int exit_status; /* Of a command that could not start. */
};

/* Returns the result, or NULL. */
json_t *backend_call(struct call *call, struct error *err);

/* The same, with no descriptor and no timeout. backend_do() discards the result. */
json_t *backend_ask(const char *method, json_t *params, struct error *err);
int backend_do(const char *method, json_t *params, struct error *err);

/* Calls a method that takes only a VM, and gives the VM's `state` unless that is NULL. */
int backend_vm(const char *method, const char *vm, uint64_t timeout_ms, char state[NAME_SIZE],
	       struct error *err);

/* A failure is only logged, because the reconciler tries again. */
void backend_remove(const char *vm);

/* Opens a handle of the caller's own. */
int backend_open(uint64_t timeout_ms, struct vmfork_store **store, struct error *err);
int backend_open_file(const char *vm, const char *path, const struct vmfork_file_options *options,
		      struct vmfork_file **file, struct error *err);

/* Turns the failure of a call on a stream or a file into `err`, and frees *error. */
int backend_check_guest(int status, struct vmfork_error **error, struct error *err);

/* Whether a call did nothing because no daemon took it. */
static inline bool backend_is_away(const struct error *err)
{
	return err->code == ECONNREFUSED || err->code == EAGAIN;
}

/* Also true if the daemon exited during the call, or cancelled it. Both are ECONNRESET. */
static inline bool backend_is_restarting(const struct error *err)
{
	return backend_is_away(err) || err->code == ECONNRESET;
}

/* Set by any call that fails in that way, since it may have left a stray behind. */
extern atomic_bool backend_was_interrupted;

/* In a thread that sets this, a call starts the daemon if none runs, as vmctl's do. */
extern _Thread_local bool backend_may_start_daemon;
