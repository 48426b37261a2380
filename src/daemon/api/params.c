#include "daemon/api/params.h"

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
