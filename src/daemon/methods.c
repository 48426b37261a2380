#include "daemon/methods.h"

#include <limits.h>
#include <string.h>

#include "base/vmm_protocol.h"
#include "daemon/params.h"

#define MAX_CHILDREN 1024

/* clang-format off */
#define PARAMS(...) (const struct param[]){ __VA_ARGS__ __VA_OPT__(,) { NULL } }
#define VM { "vm", PARAM_TEXT, 1, 256, .required = true }
#define KEY { "idempotency_key", PARAM_TEXT, 1, 256 }
#define FLAG(name) { name, PARAM_FLAG }
#define TIMEOUT { "timeout_ms", PARAM_INTEGER, 0, MAX_TIMEOUT_MS }
#define GUEST_PATH { "path", PARAM_TEXT, 1, PATH_MAX - 1, .required = true }
#define HOST_FILE { "path", PARAM_HOST_PATH, .required = true }
#define WINDOW { "rows", PARAM_INTEGER, 0, UINT16_MAX }, { "cols", PARAM_INTEGER, 0, UINT16_MAX }
#define NETWORK \
	{ "network", PARAM_NETWORK }, { "allow", PARAM_DESTINATIONS }, \
	{ "idle_timeout_ms", PARAM_INTEGER, 0, MAX_TIMEOUT_MS }
#define PORTS { "ports", PARAM_PORTS }
#define PROCESS \
	{ "env", PARAM_ENV }, { "workdir", PARAM_TEXT, 1, PATH_MAX - 1 }, \
	{ "user", PARAM_TEXT, 1, 256 }, FLAG("stdin"), FLAG("tty"), WINDOW

enum effect { LOOKS, CHANGES };

static const struct method {
	const char *name;
	method_fn *run;
	enum effect effect; /* The daemon does not exit in the middle of a change. */
	const struct param *params;
} methods[] = {
	{ "version", method_version, LOOKS, PARAMS() },
	{ "host.doctor", method_doctor, LOOKS, PARAMS() },
	{ "daemon.stop", method_daemon_stop, LOOKS, PARAMS(FLAG("hibernate")) },

	{ "vm.run", method_run, CHANGES, PARAMS(
		{ "rootfs", PARAM_HOST_PATH }, { "from", PARAM_NAME },
		{ "cpus", PARAM_INTEGER, 1, VM_MAX_CPUS },
		{ "memory", PARAM_SIZE, VM_MIN_MEMORY, VM_MAX_MEMORY },
		{ "disk_size", PARAM_SIZE, MIB, VM_MAX_DISK },
		{ "kernel", PARAM_HOST_PATH }, { "initrd", PARAM_HOST_PATH },
		{ "append", PARAM_TEXT, 0, VM_MAX_CMDLINE }, { "init", PARAM_TEXT, 1, PATH_MAX - 1 },
		FLAG("no_agent"), { "name", PARAM_NAME }, { "labels", PARAM_LABELS },
		FLAG("auto_remove"), { "ram", PARAM_RAM_MODE }, FLAG("require_reflink"),
		{ "allow_fork", PARAM_INTEGER, 0, MAX_ALLOW_FORK }, NETWORK, PORTS,
		{ "command", PARAM_TEXTS }, FLAG("attach"), PROCESS, KEY) },
	{ "vm.fork", method_fork, CHANGES, PARAMS(
		VM, { "count", PARAM_INTEGER, 1, MAX_CHILDREN }, { "name", PARAM_NAME },
		{ "ram", PARAM_RAM_MODE }, FLAG("paused"), FLAG("require_reflink"), NETWORK, PORTS,
		KEY) },

	{ "vm.list", method_list, LOOKS, PARAMS(FLAG("all")) },
	{ "vm.inspect", method_inspect, LOOKS, PARAMS(VM) },
	{ "vm.stats", method_stats, LOOKS, PARAMS({ "vms", PARAM_TEXTS }) },
	{ "vm.wait", method_wait, LOOKS, PARAMS(VM) },
	{ "vm.pause", method_pause, CHANGES, PARAMS(VM) },
	{ "vm.resume", method_resume, CHANGES, PARAMS(VM) },
	{ "vm.hibernate", method_hibernate, CHANGES, PARAMS(VM) },
	{ "vm.wake", method_wake, CHANGES, PARAMS(VM) },
	{ "vm.start", method_start, CHANGES, PARAMS(VM) },
	{ "vm.stop", method_stop, CHANGES, PARAMS(VM, TIMEOUT) },
	{ "vm.update", method_update, CHANGES, PARAMS(
		VM, { "ram", PARAM_RAM_MODE }, FLAG("require_reflink"), NETWORK) },
	{ "vm.remove", method_remove, CHANGES, PARAMS(VM, FLAG("force")) },

	{ "vm.snapshot", method_snapshot, CHANGES, PARAMS(
		VM, { "name", PARAM_NAME, .required = true }, FLAG("require_reflink"), KEY) },
	{ "vm.rollback", method_rollback, CHANGES, PARAMS(
		VM, { "snapshot", PARAM_NAME, .required = true }, FLAG("require_reflink")) },
	{ "snapshot.list", method_snapshot_list, LOOKS, PARAMS() },
	{ "snapshot.remove", method_snapshot_remove, CHANGES, PARAMS(
		{ "name", PARAM_NAME, .required = true }) },
	{ "snapshot.export", method_export, CHANGES, PARAMS(
		{ "name", PARAM_NAME, .required = true }, HOST_FILE) },
	{ "snapshot.import", method_import, CHANGES, PARAMS(
		HOST_FILE, { "name", PARAM_NAME, .required = true }, KEY) },

	{ "vm.exec", method_exec, LOOKS, PARAMS(
		VM, { "command", PARAM_TEXTS, .required = true }, TIMEOUT, FLAG("detach"),
		{ "session", PARAM_NAME }, PROCESS) },
	{ "vm.attach", method_attach, LOOKS, PARAMS(
		VM, { "session", PARAM_NAME, .required = true }, WINDOW) },
	{ "vm.connect", method_connect, LOOKS, PARAMS(
		VM, { "port", PARAM_INTEGER, 1, UINT16_MAX, .required = true }) },
	{ "vm.put", method_put, LOOKS, PARAMS(VM, GUEST_PATH) },
	{ "vm.get", method_get, LOOKS, PARAMS(VM, GUEST_PATH) },
	{ "vm.logs", method_logs, LOOKS, PARAMS(VM, FLAG("follow")) },
	{ "vm.console", method_console, LOOKS, PARAMS(VM) },
};
/* clang-format on */

int methods_call(const char *name, struct call *call, struct error *err)
{
	const struct method *method = methods;
	while (strcmp(method->name, name) != 0)
		if (++method == methods + ARRAY_SIZE(methods))
			return error_set(err, ENOSYS, "no such method: %.100s", name);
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
	if (call->key)
		registry_claim_key(call->daemon, call->key);
	int result = method->run(call, err);
	if (call->key)
		registry_release_key(call->daemon, call->key);
	return result;
}
