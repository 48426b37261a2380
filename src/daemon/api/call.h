/* One JSON-RPC call, as its method sees it. The parameters have been checked against its table. */
#pragma once

#include "base/peer.h"
#include "daemon/host/phases.h"
#include "daemon/vm/registry.h"

struct call {
	struct daemon *daemon;
	const struct peer *peer;
	int socket; /* Only to notice that the client has gone. */
	json_t *params;
	char *key;	      /* The method and the idempotency key, or NULL. */
	bool holds_exit_gate; /* Until the reply has been sent. */

	/* Set by the method, and freed for it. */
	json_t *result;
	json_t *warnings;
	int result_fd;
	int exit_status; /* With ENOEXEC. */
	bool stop_daemon;
	bool shut_exit_gate; /* With that: it holds the gate for writing. */
};

static inline json_t *param(const struct call *call, const char *name)
{
	return json_object_get(call->params, name);
}

/* NULL if it is absent. */
static inline const char *param_text(const struct call *call, const char *name)
{
	return json_string_value(param(call, name));
}

static inline bool param_flag(const struct call *call, const char *name)
{
	return json_is_true(param(call, name));
}

static inline uint64_t param_number(const struct call *call, const char *name, uint64_t otherwise)
{
	return param(call, name) ? (uint64_t)json_integer_value(param(call, name)) : otherwise;
}

/* The parameter `ram`, or `automatic` if that is absent or "auto". */
enum ram_mode param_ram_mode(const struct call *call, enum ram_mode automatic);

/* The VM that `vm` names, or NULL: as a reference, or acquired and with its state up to date. */
struct vm *call_find(const struct call *call, struct error *err);
struct vm *call_acquire(const struct call *call, struct error *err);

/* Acquires a VM to which the caller has a reference, and on failure drops that. */
int call_acquire_found(struct vm **vm, struct error *err);

/* Fails if the VM has stopped or failed. `verb` is what could not be done. */
int call_need_started(const struct vm *vm, const char *verb, struct error *err);

/* Keeps the daemon from exiting until the reply has been sent. Fails if it is stopping. */
int call_hold_exit_gate(struct call *call, struct error *err);
void call_release_exit_gate(struct call *call);

void call_warn(struct call *call, const char *text);

/* Without reflinks, warns; or fails, if it has `require_reflink`. */
int call_check_reflink(struct call *call, struct error *err);

/* Adds `clone`, `pause_ms`, `total_ms` and `phases` to the result, and counts them. */
void call_report_capture(struct call *call, const char *operation, const struct phases *phases,
			 uint64_t pause_ns);

/* The descriptions of the VMs that have not ended, or of `all`; or NULL. */
json_t *lifecycle_list(struct daemon *daemon, bool all, struct error *err);

/* Runs an acquired, live VM, and gives it its identity if it is a clone that has none yet. */
int lifecycle_resume(struct vm *vm, struct error *err);

/*
 * A pidfd of the VM's VMM, or -1 once the VM has stopped and its state says so. It waits out a
 * hibernation, unless the socket `client` hangs up.
 */
int lifecycle_hold_vmm(struct vm *vm, int client);

/* Removes an acquired VM in any state, and keeps its named volumes. */
int lifecycle_remove(struct vm *vm, struct error *err);

/* Boots an acquired VM that has ended. On ENOEXEC, sets *exit_status unless that is NULL. */
int run_again(struct vm *vm, int *exit_status, struct error *err);

/* The body of vm.fork, for a parent that the caller has acquired. */
int fork_acquired(struct call *call, struct vm *parent, struct error *err);

/* The methods, by file. */
typedef int method_fn(struct call *call, struct error *err);

/* method_host.c */
method_fn method_version, method_host_guest, method_doctor;
/* events.c and metrics.c */
method_fn method_events, method_metrics;
/* method_hibernate.c */
method_fn method_hibernate, method_wake, method_daemon_stop;
/* method_run.c */
method_fn method_run, method_start;
/* method_fork.c */
method_fn method_fork;
/* method_stack.c */
method_fn method_stack_fork, method_stack_remove_volumes;
/* method_image.c */
method_fn method_image_pull, method_image_pulls, method_image_list, method_image_remove,
	method_prune;
/* method_lifecycle.c */
method_fn method_list, method_inspect, method_pause, method_resume, method_stop, method_wait,
	method_remove;
/* method_snapshot.c */
method_fn method_snapshot, method_rollback, method_snapshot_list, method_snapshot_remove;
/* method_export.c */
method_fn method_export, method_import;
/* method_stats.c */
method_fn method_stats;
/* method_update.c */
method_fn method_update;
/* method_guest.c */
method_fn method_exec, method_attach, method_connect, method_put, method_get, method_console;
/* method_logs.c */
method_fn method_logs;
