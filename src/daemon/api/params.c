#include "daemon/api/params.h"

#include <arpa/inet.h>

#include "base/address.h"
#include "base/signal_name.h"
#include "daemon/host/spec.h"
#include "service/schema.h"
#include "wire/daemon_protocol.h"

static int require(bool is_valid, const json_t *value, const char *wanted, struct error *err)
{
	return is_valid ? 0
			: error_set(err, EINVAL, "\"%.100s\" is not %s", json_string_value(value),
				    wanted);
}

static int format_path(json_t **value, struct error *err)
{
	return require(json_string_value(*value)[0] == '/', *value, "an absolute path", err);
}

static int format_variable(json_t **value, struct error *err)
{
	const char *text = json_string_value(*value);
	return require(text[0] != '=' && strchr(text, '='), *value, "KEY=VALUE", err);
}

static int format_signal(json_t **value, struct error *err)
{
	return require(signal_from_name(json_string_value(*value)), *value,
		       "a signal such as SIGTERM", err);
}

static int format_restart(json_t **value, struct error *err)
{
	return require(
		restart_policy_parse(json_string_value(*value), &(struct restart_policy){ 0 }),
		*value, "no, always, unless-stopped or on-failure[:COUNT]", err);
}

static int format_destination(json_t **value, struct error *err)
{
	return destination_parse(json_string_value(*value), &(struct destination){ 0 }, err);
}

static int format_port(json_t **value, struct error *err)
{
	return port_parse(json_string_value(*value), &(struct port){ 0 }, err);
}

static bool is_host_name(const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (!isalnum((unsigned char)text[i]) && !strchr("_.-", text[i]))
			return false;
	return length > 0 && length <= 253;
}

static bool is_address(const char *text)
{
	struct in6_addr address;
	return inet_pton(AF_INET, text, &address) > 0 || inet_pton(AF_INET6, text, &address) > 0;
}

static int format_hostname(json_t **value, struct error *err)
{
	return require(is_host_name(json_string_value(*value), json_string_length(*value)), *value,
		       "a host's name", err);
}

static int format_address(json_t **value, struct error *err)
{
	return require(is_address(json_string_value(*value)), *value, "an IP address", err);
}

/* Docker takes either separator, and brackets around an IPv6 address. */
static int format_host(json_t **value, struct error *err)
{
	const char *text = json_string_value(*value);
	size_t length = strcspn(text, "=:");
	char address[INET6_ADDRSTRLEN + 2] = "";

	if (text[length])
		(void)sscanf(text + length + 1 + (text[length + 1] == '['), "%47[^]]", address);
	if (require(is_host_name(text, length) &&
			    (is_address(address) || strcmp(address, "host-gateway") == 0),
		    *value, "NAME=ADDRESS or NAME=host-gateway", err) < 0)
		return error_result(err);
	auto_json json_t *given = *value;
	*value = json_sprintf("%.*s=%s", (int)length, text, address);
	return 0;
}

static int format_ulimit(json_t **value, struct error *err)
{
	return require(ulimit_parse(json_string_value(*value), &(struct ulimit){ 0 }), *value,
		       "a limit such as nofile=1024:4096", err);
}

/* Of every object that may have any key. */
static int format_map(json_t **value, struct error *err)
{
	const char *key;
	const json_t *item;
	json_object_foreach (*value, key, item)
		if (!key[0] || json_is_null(item))
			return error_set(err, EINVAL, "no key may be empty, and no value null");
	return 0;
}

static const struct {
	const char *name;
	const struct field *params;
} methods[] = { API_METHODS };

int params_check(const char *method, json_t *params, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, method) == 0)
			return schema_check(methods[i].params, params, "parameter", err);
	return error_set(err, ENOSYS, "no such method: %.100s", method);
}
