#include "daemon/api/call.h"

#include <netinet/in.h>

#include "daemon/host/spec_edit.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/vm/counters.h"

enum ram_mode param_ram_mode(const struct call *call)
{
	const char *text = param_text(call, "ram");

	if (!text || strcmp(text, "auto") == 0)
		return 0;
	return strcmp(text, "own") == 0 ? RAM_OWN : RAM_BORROWED;
}

static int check_port(const struct call *call, struct port port, struct error *err)
{
	if (port.host && port.host < IPPORT_RESERVED && peer_is_other(call->peer))
		return error_set(err, EACCES, "only root may publish port %u, which is below %d",
				 port.host, IPPORT_RESERVED);
	if (port.host && param_number(call, "count", 1) > 1)
		return error_set(err, EINVAL,
				 "several children cannot all have port %u; let host port 0 "
				 "pick one for each",
				 port.host);
	return 0;
}

json_t *call_settings(const struct call *call, struct error *err)
{
	static const char *const names[] = { "network",		"allow", "ports",
					     "idle_timeout_ms", "netns", "cgroup",
					     "hostname",	"env",	 "labels",
					     LIMIT_SETTINGS };
	json_t *ports = param(call, "ports"), *allow = param(call, "allow");

	if ((param(call, "netns") || param(call, "cgroup")) && peer_is_other(call->peer)) {
		error_format(err, EACCES, "only root may choose a VM's netns or cgroup");
		return NULL;
	}

	/* A spec has each of these in its canonical spelling. */
	for (size_t i = 0; i < json_array_size(allow); i++)
		json_array_set_new(
			allow, i,
			spec_destination(allow, i).name
				? json_incref(json_array_get(allow, i))
				: json_string(destination_text(spec_destination(allow, i)).text));
	for (size_t i = 0; i < json_array_size(ports); i++) {
		if (check_port(call, spec_port(ports, i), err) < 0)
			return NULL;
		json_array_set_new(ports, i, json_string(port_text(spec_port(ports, i)).text));
	}

	json_t *settings = json_object();
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		json_mirror(settings, call->params, names[i]);
	return settings;
}

int call_begin(struct call *call, struct error *err)
{
	call->operation.name = call->method;
	call->operation.limit_ns = param_number(call, "ready_timeout_ms", 0) * NS_PER_MS;
	return operation_begin(&call->operation, call->cancels_on_hangup ? call->socket : -1, err);
}

struct vm *call_find(const struct call *call, struct error *err)
{
	return registry_find(param_text(call, "vm"), err);
}

struct vm *call_acquire(const struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	return vm ? lifecycle_acquire(vm, err) : NULL;
}

void call_report_capture(struct call *call, const char *operation, const struct phases *phases)
{
	json_t *times = json_object();

	counters_add_phases(operation, phases);
	for (size_t i = 0; i < phases->count; i++)
		json_object_set_new(times, phases->list[i].name,
				    json_milliseconds(phases->list[i].ns));
	json_object_update_new(
		call->result,
		json_pack("{ss so so so}", "clone", host.store.reflink ? "reflink" : "copy",
			  "pause_ms", json_milliseconds(phases->pause_ns), "total_ms",
			  json_milliseconds(now_ns() - phases->start), "phases", times));
}

const char **call_registry_env(const struct call *call)
{
	const json_t *given = param(call, "registry_env");
	size_t count = json_array_size(given);
	while (!given && !peer_is_other(call->peer) && environ[count])
		count++;

	const char **env = (const char **)calloc(count + 1, sizeof(*env));
	for (size_t i = 0; env && i < count; i++)
		env[i] = given ? json_string_value(json_array_get(given, i)) : environ[i];
	return env;
}
