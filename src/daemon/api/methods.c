/* The table of methods, and what is done around every call. */
#include "daemon/api/call.h"
#include "daemon/api/owners.h"
#include "daemon/api/params.h"
#include "daemon/vm/counters.h"
#include "service/name_lock.h"

/* Every method but those that only look runs as an operation. */
enum effect {
	LOOKS,
	CHANGES,
	CREATES,   /* A hang-up cancels it if the request has `cancel_on_hangup`. */
	TRANSFERS, /* A hang-up always cancels it. */
};

static const struct method {
	method_fn *run;
	enum effect effect;
	const char *name;
} methods[] = {
	{ method_version, LOOKS, "version" },
	{ method_metrics, LOOKS, "metrics" },
	{ method_events, LOOKS, "events" },
	{ method_doctor, LOOKS, "host.doctor" },
	{ method_host_guest, LOOKS, "host.guest" },
	{ method_daemon_stop, LOOKS, "daemon.stop" },
	{ method_owner, LOOKS, "owner" },
	{ method_run, CREATES, "vm.run" },
	{ method_fork, CREATES, "vm.fork" },
	{ method_prewarm, CREATES, "prewarm" },
	{ method_stack_fork, CREATES, "stack.fork" },
	{ method_stack_remove_volumes, CHANGES, "stack.remove_volumes" },
	{ method_stack_promote, CHANGES, "stack.promote" },
	{ method_volume_list, LOOKS, "volume.list" },
	{ method_volume_remove, CHANGES, "volume.remove" },
	{ method_usage, LOOKS, "store.usage" },
	{ method_image_pull, LOOKS, "image.pull" },
	{ method_image_import, TRANSFERS, "image.import" },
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
	{ method_kill, CHANGES, "vm.kill" },
	{ method_rename, CHANGES, "vm.rename" },
	{ method_diff, TRANSFERS, "vm.diff" },
	{ method_commit, CREATES, "vm.commit" },
	{ method_promote, CHANGES, "vm.promote" },
	{ method_snapshot, CREATES, "vm.snapshot" },
	{ method_rollback, CHANGES, "vm.rollback" },
	{ method_snapshot_list, LOOKS, "snapshot.list" },
	{ method_snapshot_remove, CHANGES, "snapshot.remove" },
	{ method_export, TRANSFERS, "snapshot.export" },
	{ method_import, TRANSFERS, "snapshot.import" },
	{ method_push, TRANSFERS, "snapshot.push" },
	{ method_pull, TRANSFERS, "snapshot.pull" },
	{ method_exec, LOOKS, "vm.exec" },
	{ method_attach, LOOKS, "vm.attach" },
	{ method_connect, LOOKS, "vm.connect" },
	{ method_put, LOOKS, "vm.put" },
	{ method_get, LOOKS, "vm.get" },
	{ method_top, LOOKS, "vm.top" },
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
	if (key && asprintf(&call->key, "%s %s", name, key) < 0)
		abort();

	/* A retry that overtakes the first call waits for it, and then finds what it made. */
	auto_name_lock struct name_lock lock =
		key ? name_lock_take("key %s", call->key) : (struct name_lock){ 0 };

	call->method = name;
	call->cancels_on_hangup = method->effect == TRANSFERS ||
				  (method->effect == CREATES && call->cancels_on_hangup);
	if (method->effect != LOOKS && call_begin(call, err) < 0)
		return error_result(err);

	/* Afterwards too, as the owner may have gone before it had anything to take with it. */
	const char *owner = param_text(call, "owner");
	if (owner_check(owner, err) == 0 && method->run(call, err) == 0 &&
	    owner_check(owner, err) == 0)
		return 0;

	/* Whichever step noticed a cancellation, the cancellation is the cause. */
	const char *target = param_text(call, "vm");
	if (operation_check(err) < 0)
		error_prefix(err, "%s%s%s", name, target ? " of " : "", target ?: "");
	return error_result(err);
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
	counters_add_call(method->name, ns, result < 0);
	if (host.is_verbose && method->effect != LOOKS)
		log_call(name, call, ns, result < 0 ? err->message : NULL);
	return result;
}
