#include "daemon/methods.h"

#include "base/daemon_protocol.h"
#include "daemon/metrics.h"
#include "daemon/params.h"

enum effect {
	LOOKS,
	CHANGES
};

/* Each API_ macro is a method's name and parameters, from docs/socket.yaml. */
static const struct method {
	method_fn *run;
	enum effect effect; /* The daemon does not exit in the middle of a change. */
	const char *name;
	const struct param *params;
} methods[] = {
	{ method_version, LOOKS, API_version },
	{ method_metrics, LOOKS, API_metrics },
	{ method_events, LOOKS, API_events },
	{ method_doctor, LOOKS, API_host_doctor },
	{ method_host_guest, LOOKS, API_host_guest },
	{ method_daemon_stop, LOOKS, API_daemon_stop },
	{ method_run, CHANGES, API_vm_run },
	{ method_fork, CHANGES, API_vm_fork },
	{ method_stack_fork, CHANGES, API_stack_fork },
	{ method_stack_remove_volumes, CHANGES, API_stack_remove_volumes },
	{ method_image_pull, LOOKS, API_image_pull },
	{ method_image_pulls, LOOKS, API_image_pulls },
	{ method_image_list, LOOKS, API_image_list },
	{ method_image_remove, CHANGES, API_image_remove },
	{ method_prune, CHANGES, API_store_prune },
	{ method_list, LOOKS, API_vm_list },
	{ method_inspect, LOOKS, API_vm_inspect },
	{ method_stats, LOOKS, API_vm_stats },
	{ method_wait, LOOKS, API_vm_wait },
	{ method_pause, CHANGES, API_vm_pause },
	{ method_resume, CHANGES, API_vm_resume },
	{ method_hibernate, CHANGES, API_vm_hibernate },
	{ method_wake, CHANGES, API_vm_wake },
	{ method_start, CHANGES, API_vm_start },
	{ method_stop, CHANGES, API_vm_stop },
	{ method_update, CHANGES, API_vm_update },
	{ method_remove, CHANGES, API_vm_remove },
	{ method_snapshot, CHANGES, API_vm_snapshot },
	{ method_rollback, CHANGES, API_vm_rollback },
	{ method_snapshot_list, LOOKS, API_snapshot_list },
	{ method_snapshot_remove, CHANGES, API_snapshot_remove },
	{ method_export, CHANGES, API_snapshot_export },
	{ method_import, CHANGES, API_snapshot_import },
	{ method_exec, LOOKS, API_vm_exec },
	{ method_attach, LOOKS, API_vm_attach },
	{ method_connect, LOOKS, API_vm_connect },
	{ method_put, LOOKS, API_vm_put },
	{ method_get, LOOKS, API_vm_get },
	{ method_logs, LOOKS, API_vm_logs },
	{ method_console, LOOKS, API_vm_console },
};

static const struct method *find_method(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, name) == 0)
			return &methods[i];
	return NULL;
}

int methods_check(const char *name, json_t *params, struct error *err)
{
	return params_check(params, find_method(name)->params, err);
}

static int run_method(const struct method *method, struct call *call, struct error *err)
{
	const char *name = method->name;
	if (params_check(call->params, method->params, err) < 0)
		return error_result(err);

	const char *key = param_text(call, "idempotency_key");
	if (key && asprintf(&call->key, "%s %s", name, key) < 0) {
		call->key = NULL;
		return error_errno(err, "%s", name);
	}

	if (method->effect == CHANGES && call_hold_exit_gate(call, err) < 0)
		return error_result(err);

	/* A retry that overtakes the first call waits for it, and then finds what it made. */
	auto_claim struct claim claim = registry_claim(call->daemon, call->key);
	return method->run(call, err);
}

/* No parameter is logged but the VM: they may hold secrets. */
static void log_call(const char *name, const struct call *call, uint64_t ns, const char *failure)
{
	json_t *fields = json_pack("{ss ss si ss* so}", "message", "call", "method", name, "uid",
				   (int)call->peer->uid, "target", param_text(call, "vm"), "ms",
				   json_milliseconds(ns));
	if (failure)
		json_object_set_new(fields, "error", json_printable(failure));
	daemon_log_fields(failure ? "warning" : "info", fields);
}

int methods_call(const char *name, struct call *call, struct error *err)
{
	const struct method *method = find_method(name);
	if (!method)
		return error_set(err, ENOSYS, "no such method: %.100s", name);

	uint64_t began = now_ns();
	int result = run_method(method, call, err);
	uint64_t ns = now_ns() - began;
	metrics_count_call(method->name, ns, result < 0);
	if (call->daemon->is_verbose && method->effect == CHANGES)
		log_call(name, call, ns, result < 0 ? err->message : NULL);
	return result;
}
