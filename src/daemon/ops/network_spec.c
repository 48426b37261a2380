#include "daemon/ops/network_spec.h"

#include <netinet/in.h>

static void put_port(json_t *list, struct port port)
{
	json_array_append_new(list, json_string(port_text(port).text));
}

void network_spec_inherit(json_t *json)
{
	const json_t *theirs = json_object_get(json, "ports");
	json_t *ours = json_array();

	for (size_t i = 0; i < json_array_size(theirs); i++) {
		struct port port = spec_port(theirs, i);
		port.host = 0;
		put_port(ours, port);
	}
	json_object_set_new(json, "ports", ours);
	json_object_del(json, "last_ports");
}

void network_spec_copy(json_t *json, const json_t *from)
{
	static const char *const keys[] = { "network", "allow", "ports", "last_ports",
					    "idle_timeout_ms" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_mirror(json, from, keys[i]);
}

static int apply_lists(json_t *json, const struct call *call, struct error *err)
{
	const json_t *ports = param(call, "ports"), *allow = param(call, "allow");

	if (ports)
		json_object_set_new(json, "ports", json_array());
	for (size_t i = 0; i < json_array_size(ports); i++) {
		struct port port = spec_port(ports, i);
		if (port.host && port.host < IPPORT_RESERVED && peer_is_other(call->peer))
			return error_set(err, EACCES,
					 "only root may publish port %u, which is below %d",
					 port.host, IPPORT_RESERVED);
		if (port.host && param_number(call, "count", 1) > 1)
			return error_set(
				err, EINVAL,
				"several children cannot all have port %u; let host port 0 "
				"pick one for each",
				port.host);
		put_port(json_object_get(json, "ports"), port);
	}

	if (allow)
		json_object_set_new(json, "allow", json_array());
	for (size_t i = 0; i < json_array_size(allow); i++)
		json_array_append_new(
			json_object_get(json, "allow"),
			json_string(destination_text(spec_destination(allow, i)).text));
	return 0;
}

int network_spec_apply(json_t *json, struct call *call, struct error *err)
{
	const char *asked = param_text(call, "network");
	const char *had = json_string_value(json_object_get(json, "network"));
	bool needs_one =
		json_array_size(param(call, "ports")) || json_array_size(param(call, "allow"));
	bool is_new = !had;
	const char *network = asked ? asked : had;

	/* Without the agent, nothing in the guest would set a network up. */
	if (!network)
		network =
			needs_one || json_is_true(json_object_get(json, "agent")) ? "nat" : "none";
	if (needs_one && strcmp(network, "none") == 0)
		return error_set(err, EINVAL,
				 "a VM with no network can have neither --publish nor --allow; "
				 "give it --network nat");
	if (!asked && !needs_one && strcmp(network, "nat") == 0 && geteuid() != 0) {
		network = "none";
		call_warn(call, is_new ? "the VM has no network, because that needs root; "
					 "--network none says so"
				       : "the VM has lost its network, because that needs root");
	}

	json_object_set_new(json, "network", json_string(network));
	if (param(call, "idle_timeout_ms"))
		json_object_set(json, "idle_timeout_ms", param(call, "idle_timeout_ms"));
	return apply_lists(json, call, err);
}
