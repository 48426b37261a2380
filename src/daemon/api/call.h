/* One JSON-RPC call, as its method sees it. The parameters have been checked against the schema. */
#pragma once

#include "base/peer.h"
#include "daemon/host/phases.h"
#include "daemon/vm/registry.h"

struct call {
	const struct peer *peer;
	int socket;  /* Only to notice that the client has gone. */
	char *owner; /* The connection's token, for owner_open(). */
	size_t connections;
	const char *method;
	json_t *params;
	char *key; /* The method and the idempotency key, or NULL. */
	bool cancels_on_hangup;
	struct operation operation; /* Lasts until the reply has been sent. */

	/* Set by the method, and freed for it. */
	json_t *result;
	int result_fd;
	int exit_status; /* With ENOEXEC. */
	enum {
		GO_ON,
		STOP_DAEMON,
		EXIT_DAEMON, /* The method has stopped all operations already. */
	} after_reply;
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

/* The parameter `ram`, or 0 if that is absent or "auto". */
enum ram_mode param_ram_mode(const struct call *call);

/* The parameters that a clone or an update may have, as settings for host/spec_edit.h; or NULL. */
json_t *call_settings(const struct call *call, struct error *err);

/*
 * skopeo's environment, for the caller to free. Without `registry_env`, a client with the daemon's
 * rights gets the daemon's.
 */
const char **call_registry_env(const struct call *call);

/* Begins the call's operation. methods.c does so for every method that changes something. */
int call_begin(struct call *call, struct error *err);

/* The VM that the parameter `vm` names, or NULL: as a reference, or acquired. */
struct vm *call_find(const struct call *call, struct error *err);
struct vm *call_acquire(const struct call *call, struct error *err);

/* Adds `clone`, `pause_ms`, `total_ms` and `phases` to the result, and counts them. */
void call_report_capture(struct call *call, const char *operation, const struct phases *phases);

/* Fails with ENOSYS if there is no such method. */
int methods_call(const char *name, struct call *call, struct error *err);

/* The methods, by file. */
typedef int method_fn(struct call *call, struct error *err);

/* method_host.c */
method_fn method_version, method_host_guest, method_doctor, method_daemon_stop, method_owner;
/* method_watch.c */
method_fn method_list, method_inspect, method_wait, method_events, method_metrics;
/* method_run.c */
method_fn method_run;
/* method_lifecycle.c */
method_fn method_start, method_pause, method_resume, method_hibernate, method_wake, method_stop,
	method_update, method_remove, method_kill, method_rename;
/* method_fork.c */
method_fn method_fork, method_stack_fork, method_prewarm;
/* method_image.c */
method_fn method_image_pull, method_image_import, method_image_pulls, method_image_list,
	method_image_remove, method_prune;
/* method_store.c */
method_fn method_volume_list, method_volume_remove, method_stack_remove_volumes, method_usage;
/* method_branch.c */
method_fn method_diff, method_commit, method_promote, method_stack_promote;
/* method_snapshot.c */
method_fn method_snapshot, method_rollback, method_snapshot_list, method_snapshot_remove,
	method_export, method_import, method_push, method_pull;
/* method_stats.c */
method_fn method_stats;
/* method_guest.c */
method_fn method_exec, method_attach, method_connect, method_put, method_get, method_console,
	method_top;
/* method_logs.c */
method_fn method_logs;

/* The result of vm.list. */
json_t *list_vms(bool all);
