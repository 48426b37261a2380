#include "daemon/methods.h"

#include <limits.h>
#include <string.h>

#include "base/vmm_protocol.h"
#include "daemon/params.h"

#define MAX_CHILDREN 1024
#define MAX_COPIES 1024

/* clang-format off */
#define PARAMS(...) (const struct param[]){ __VA_ARGS__ __VA_OPT__(,) { NULL } }
#define VM { "vm", PARAM_TEXT, 1, 256, .required = true }
#define KEY { "idempotency_key", PARAM_TEXT, 1, 256 }
#define FLAG(name) { name, PARAM_FLAG }
#define DURATION(name, least) { name, PARAM_INTEGER, least, MAX_TIMEOUT_MS }
#define TIMEOUT DURATION("timeout_ms", 0)
#define RAM { "ram", PARAM_CHOICE, .choices = "auto, own or borrowed" }
#define GUEST_PATH { "path", PARAM_TEXT, 1, PATH_MAX - 1, .required = true }
#define ABSOLUTE_PATH { "path", PARAM_PATH, .required = true }
#define WINDOW { "rows", PARAM_INTEGER, 0, UINT16_MAX }, { "cols", PARAM_INTEGER, 0, UINT16_MAX }
#define NETWORK \
	{ "network", PARAM_CHOICE, .choices = "nat or none" }, { "allow", PARAM_DESTINATIONS }, \
	DURATION("idle_timeout_ms", 0)
#define PORTS { "ports", PARAM_PORTS }
#define PROCESS \
	{ "env", PARAM_ENV }, { "workdir", PARAM_TEXT, 1, PATH_MAX - 1 }, \
	{ "user", PARAM_TEXT, 1, 256 }, FLAG("stdin"), FLAG("tty"), WINDOW
#define IMAGE(is_required) { "image", PARAM_TEXT, 1, PATH_MAX - 1, .required = (is_required) }
#define PULL \
	{ "pull", PARAM_CHOICE, .choices = "missing, always or never" }, FLAG("insecure"), \
	{ "registry_env", PARAM_ENV }
#define SERVICE \
	{ "entrypoint", PARAM_TEXTS }, { "restart", PARAM_RESTART }, \
	{ "stop_signal", PARAM_SIGNAL }, DURATION("stop_timeout_ms", 0), \
	{ "health_command", PARAM_TEXTS, 1 }, FLAG("no_health_check"), \
	DURATION("health_interval_ms", 1), DURATION("health_timeout_ms", 1), \
	DURATION("health_start_period_ms", 0), DURATION("health_start_interval_ms", 0), \
	{ "health_retries", PARAM_INTEGER, 1, INT32_MAX }, \
	{ "stack", PARAM_NAME }, { "service", PARAM_NAME }, { "aliases", PARAM_TEXTS }
#define FILES \
	{ "copies", PARAM_OBJECTS, .max = MAX_COPIES, .fields = PARAMS( \
		{ "host", PARAM_PATH, .required = true }, \
		{ "guest", PARAM_PATH, .required = true }) }, \
	{ "disks", PARAM_OBJECTS, .max = VM_MAX_DISKS - 1, \
	  .fields = PARAMS(ABSOLUTE_PATH, FLAG("read_only")) }, \
	{ "volumes", PARAM_OBJECTS, .max = MAX_VOLUMES, \
	  .fields = PARAMS({ "name", PARAM_NAME, .required = true }, ABSOLUTE_PATH) }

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
		{ "rootfs", PARAM_PATH }, { "from", PARAM_NAME }, IMAGE(false), PULL,
		{ "cpus", PARAM_INTEGER, 1, VM_MAX_CPUS },
		{ "memory", PARAM_SIZE, VM_MIN_MEMORY, VM_MAX_MEMORY },
		{ "disk_size", PARAM_SIZE, MIB, VM_MAX_DISK },
		{ "kernel", PARAM_PATH }, { "initrd", PARAM_PATH },
		{ "append", PARAM_TEXT, 0, VM_MAX_CMDLINE }, { "init", PARAM_TEXT, 1, PATH_MAX - 1 },
		FLAG("no_agent"), { "name", PARAM_NAME }, { "labels", PARAM_LABELS },
		FLAG("auto_remove"), RAM, FLAG("require_reflink"),
		{ "allow_fork", PARAM_INTEGER, 0, MAX_ALLOW_FORK }, NETWORK, PORTS,
		{ "command", PARAM_TEXTS }, FLAG("attach"), PROCESS, SERVICE, FILES, KEY) },
	{ "vm.fork", method_fork, CHANGES, PARAMS(
		VM, { "count", PARAM_INTEGER, 1, MAX_CHILDREN }, { "name", PARAM_NAME },
		RAM, FLAG("paused"), FLAG("require_reflink"), NETWORK, PORTS,
		KEY) },

	{ "stack.fork", method_stack_fork, CHANGES, PARAMS(
		{ "stack", PARAM_NAME, .required = true }, { "name", PARAM_NAME, .required = true },
		RAM, FLAG("require_reflink"), KEY) },
	{ "stack.remove_volumes", method_stack_remove_volumes, CHANGES, PARAMS(
		{ "stack", PARAM_NAME, .required = true }) },

	{ "image.pull", method_image_pull, LOOKS, PARAMS(
		IMAGE(true), PULL, { "tag", PARAM_TEXT, 1, PATH_MAX - 1 }) },
	{ "image.pulls", method_image_pulls, LOOKS, PARAMS() },
	{ "image.list", method_image_list, LOOKS, PARAMS() },
	{ "image.remove", method_image_remove, CHANGES, PARAMS(IMAGE(true)) },
	{ "store.prune", method_prune, CHANGES, PARAMS(FLAG("all"), FLAG("volumes")) },

	{ "vm.list", method_list, LOOKS, PARAMS(FLAG("all")) },
	{ "vm.inspect", method_inspect, LOOKS, PARAMS(VM) },
	{ "vm.stats", method_stats, LOOKS, PARAMS({ "vms", PARAM_TEXTS, 1 }) },
	{ "vm.wait", method_wait, LOOKS, PARAMS(VM, FLAG("healthy")) },
	{ "vm.pause", method_pause, CHANGES, PARAMS(VM) },
	{ "vm.resume", method_resume, CHANGES, PARAMS(VM) },
	{ "vm.hibernate", method_hibernate, CHANGES, PARAMS(VM) },
	{ "vm.wake", method_wake, CHANGES, PARAMS(VM) },
	{ "vm.start", method_start, CHANGES, PARAMS(VM) },
	{ "vm.stop", method_stop, CHANGES, PARAMS(VM, TIMEOUT) },
	{ "vm.update", method_update, CHANGES, PARAMS(
		VM, RAM, FLAG("require_reflink"), NETWORK) },
	{ "vm.remove", method_remove, CHANGES, PARAMS(VM, FLAG("force")) },

	{ "vm.snapshot", method_snapshot, CHANGES, PARAMS(
		VM, { "name", PARAM_NAME, .required = true }, FLAG("require_reflink"), KEY) },
	{ "vm.rollback", method_rollback, CHANGES, PARAMS(
		VM, { "snapshot", PARAM_NAME, .required = true }, FLAG("require_reflink")) },
	{ "snapshot.list", method_snapshot_list, LOOKS, PARAMS() },
	{ "snapshot.remove", method_snapshot_remove, CHANGES, PARAMS(
		{ "name", PARAM_NAME, .required = true }) },
	{ "snapshot.export", method_export, CHANGES, PARAMS(
		{ "name", PARAM_NAME, .required = true }, ABSOLUTE_PATH) },
	{ "snapshot.import", method_import, CHANGES, PARAMS(
		ABSOLUTE_PATH, { "name", PARAM_NAME, .required = true }, KEY) },

	{ "vm.exec", method_exec, LOOKS, PARAMS(
		VM, { "command", PARAM_TEXTS, 1, .required = true }, TIMEOUT, FLAG("detach"),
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

static const struct method *find_method(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, name) == 0)
			return &methods[i];
	return NULL;
}

int methods_check(const char *name, json_t *params, struct error *err)
{
	const struct method *method = find_method(name);
	if (!method)
		return error_set(err, ENOSYS, "no such method: %.100s", name);
	return params_check(params, method->params, err);
}

int methods_call(const char *name, struct call *call, struct error *err)
{
	const struct method *method = find_method(name);
	if (methods_check(name, call->params, err) < 0)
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
