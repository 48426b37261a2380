/* A service's published ports, and the names that the others know it by. */
#include <ctype.h>

#include "base/address.h"
#include "base/util.h"
#include "service_keys.h"

#define MAX_RANGE 1024

struct span {
	unsigned long first, count;
};

/* PORT or FIRST-LAST. Nothing is port 0. */
static bool parse_span(const char *text, struct span *span)
{
	char *end;
	unsigned long last = span->first = strtoul(text, &end, 10);
	if (end > text && *end == '-' && isdigit((unsigned char)end[1]))
		last = strtoul(end + 1, &end, 10);
	span->count = last - span->first + 1;
	return !*end && span->first <= last && last <= UINT16_MAX;
}

static int add_ports(const struct key *key, const char *address, const char *host,
		     const char *guest, const char *protocol)
{
	struct span from, to;
	if (strchr(address, ':'))
		return key_fail(key, ": %s is an IPv6 address, which is not supported", address);
	if (!parse_span(host, &from) || !parse_span(guest, &to) || !to.first)
		return key_fail(key, ": \"%s%s%s\" is not [HOST:]GUEST, with ports from 1 to 65535",
				host, *host ? ":" : "", guest);
	if (to.count > 1 && from.first && from.count != to.count)
		return key_fail(key, ": the ranges %s and %s differ in length", host, guest);
	if (json_array_size(json_object_get(key->run, "ports")) + to.count > MAX_RANGE)
		return key_fail(key, ": there are over %d", MAX_RANGE);

	for (unsigned long i = 0; i < to.count; i++) {
		auto_free char *text = format_text("%s%s%lu:%lu/%s", address, *address ? ":" : "",
						   from.first ? from.first + i : 0, to.first + i,
						   *protocol ? protocol : "tcp");
		struct port port;
		struct error err;
		if (port_parse(text, &port, &err) < 0)
			return key_fail(key, ": %s", err.message);
		add_text(field_of(key->run, "ports", json_array), port_text(port).text);
	}
	return 0;
}

/* Cuts what follows the last colon off `*text`; if there is none, that is all of it. */
static const char *cut_last(char **text)
{
	char *all = *text, *colon = strrchr(all, ':');
	if (!colon) {
		*text += strlen(all);
		return all;
	}
	*colon = '\0';
	return colon + 1;
}

static int read_port(const struct key *key, json_t *item)
{
	if (json_is_object(item)) {
		if (key_check_fields(key, item,
				     FIELDS("host_ip", "published", "target", "protocol", "mode",
					    "name", "app_protocol")) < 0)
			return FAILED;
		if (!json_object_get(item, "target"))
			return key_fail(key,
					": a port has no target; write HOST:GUEST with no space");
		return add_ports(key, json_text(item, "host_ip"), json_text(item, "published"),
				 json_text(item, "target"), json_text(item, "protocol"));
	}
	if (!key_text(key, item))
		return FAILED;

	auto_free char *text = allocated(strdup(json_string_value(item)));
	char *protocol = text, *address = strsep(&protocol, "/");
	const char *guest = cut_last(&address), *host = cut_last(&address);
	return add_ports(key, address, host, guest, protocol ? protocol : "");
}

int read_ports(const struct key *key)
{
	return key_each(key, read_port);
}

static int add_alias(const struct key *key, const json_t *alias)
{
	const char *text = key_text(key, alias);
	if (text)
		add_text(field_of(key->run, "aliases", json_array), text);
	return text ? 0 : FAILED;
}

int read_networks(const struct key *key)
{
	json_t *mapping = key_mapping(key), *settings, *value;
	const char *name, *field;

	json_object_foreach (mapping, name, settings)
		json_object_foreach (settings, field, value) {
			if (!strcmp(field, "ipv4_address") && json_is_string(value)) {
				json_object_set(field_of(key->run, "addresses", json_object), name,
						value);
				continue;
			}
			if (strcmp(field, "aliases") || !json_is_array(value)) {
				warn_unsupported("%s.%s.%s", key->where, name, field);
				continue;
			}
			for (size_t i = 0; i < json_array_size(value); i++)
				if (add_alias(key, json_array_get(value, i)) < 0)
					return FAILED;
		}
	return mapping ? 0 : FAILED;
}

int read_network_mode(const struct key *key)
{
	const char *text = key_text(key, key->value);
	if (text && !strcmp(text, "none"))
		return json_object_set(key->run, "network", key->value);
	if (text && strcmp(text, "bridge"))
		warn_unsupported("%s: %s", key->where, text);
	return text ? 0 : FAILED;
}

int read_container_name(const struct key *key)
{
	return add_alias(key, key->value) < 0 ? FAILED
					      : json_object_set(key->run, "name", key->value);
}

/* The daemon picks an address from the network's first IPv4 range. */
static void ask_for_address(json_t *run, const char *network, const json_t *declared)
{
	const json_t *pool;
	size_t i;

	json_array_foreach (json_object_get(json_object_get(declared, "ipam"), "config"), i, pool) {
		json_t *range =
			json_object_get(pool, "ip_range") ?: json_object_get(pool, "subnet");
		if (json_is_string(range) && !strchr(json_string_value(range), ':') &&
		    !json_object_get(json_object_get(run, "addresses"), network))
			json_object_set(field_of(run, "addresses", json_object), network, range);
	}
}

/* With no list, a VM is on the network "default". */
int finish_networks(const struct key *service)
{
	const json_t *declared = json_object_get(service->project->model, "networks");
	auto_json json_t *names = allocated(json_array());
	const char *name;
	json_t *value;
	size_t i;

	json_object_foreach (json_object_get(service->value, "networks"), name, value)
		json_array_append_new(names, json_string(name));
	if (json_array_size(names) == 0)
		json_array_append_new(names, json_string("default"));
	if (json_object_get(service->run, "network"))
		return 0;

	bool is_internal = true, is_default = json_array_size(names) == 1;
	json_array_foreach (names, i, value) {
		const json_t *network = json_object_get(declared, json_string_value(value));
		int flag = key_flag(service, network, "internal", false);
		if (flag < 0)
			return FAILED;
		ask_for_address(service->run, json_string_value(value), network);
		is_internal &= flag;
		is_default &= !strcmp(json_string_value(value), "default");
	}
	if (is_internal)
		json_object_set_new(service->run, "network", json_string("restricted"));
	return is_default ? 0 : json_object_set(service->run, "networks", names);
}
