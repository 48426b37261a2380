#include "daemon/api/methods.h"

#include "daemon/api/metrics.h"
#include "daemon/api/params.h"
#include "wire/daemon_protocol.h"

enum effect {
	LOOKS,
	CHANGES
};

static const struct method {
	method_fn *run;
	enum effect effect; /* The daemon does not exit in the middle of a change. */
	const char *name;
} methods[] = {
	{ method_version, LOOKS, "version" },
	{ method_metrics, LOOKS, "metrics" },
	{ method_events, LOOKS, "events" },
	{ method_doctor, LOOKS, "host.doctor" },
	{ method_host_guest, LOOKS, "host.guest" },
	{ method_daemon_stop, LOOKS, "daemon.stop" },
	{ method_run, CHANGES, "vm.run" },
	{ method_fork, CHANGES, "vm.fork" },
	{ method_stack_fork, CHANGES, "stack.fork" },
	{ method_stack_remove_volumes, CHANGES, "stack.remove_volumes" },
	{ method_image_pull, LOOKS, "image.pull" },
	{ method_image_pulls, LOOKS, "image.pulls" },
	{ method_image_list, LOOKS, "image.list" },
	{ method_image_remove, CHANGES, "image.remove" },
	{ method_prune, CHANGES, "store.prune" },
	{ method_list, LOOKS, "vm.list" },
	{ method_inspect, LOOKS, "vm.inspect" },
	{ method_stats, LOOKS, "vm.stats" },
	{ method_wait, LOOKS, "vm.wait" },
	{ method_pause, CHANGES, "vm.pause" },
	{ method_resume, CHANGES, "vm.resume" },
	{ method_hibernate, CHANGES, "vm.hibernate" },
	{ method_wake, CHANGES, "vm.wake" },
	{ method_start, CHANGES, "vm.start" },
	{ method_stop, CHANGES, "vm.stop" },
	{ method_update, CHANGES, "vm.update" },
	{ method_remove, CHANGES, "vm.remove" },
	{ method_snapshot, CHANGES, "vm.snapshot" },
	{ method_rollback, CHANGES, "vm.rollback" },
	{ method_snapshot_list, LOOKS, "snapshot.list" },
	{ method_snapshot_remove, CHANGES, "snapshot.remove" },
	{ method_export, CHANGES, "snapshot.export" },
	{ method_import, CHANGES, "snapshot.import" },
	{ method_exec, LOOKS, "vm.exec" },
	{ method_attach, LOOKS, "vm.attach" },
	{ method_connect, LOOKS, "vm.connect" },
	{ method_put, LOOKS, "vm.put" },
	{ method_get, LOOKS, "vm.get" },
	{ method_logs, LOOKS, "vm.logs" },
	{ method_console, LOOKS, "vm.console" },
};

static const struct method *find_method(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, name) == 0)
			return &methods[i];
	return NULL;
}

static int run_method(const struct method *method, struct call *call, struct error *err)
{
	const char *name = method->name;
	if (params_check(name, call->params, err) < 0)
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
