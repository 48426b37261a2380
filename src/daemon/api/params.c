#include "daemon/api/params.h"

#include <limits.h>
#include <string.h>

#include "base/name.h"
#include "base/signal_name.h"
#include "daemon/host/spec.h"
#include "wire/daemon_protocol.h"

#define MAX_LIST_LENGTH 65536

struct size_text {
	char text[32];
};

static struct size_text size_text(json_int_t bytes)
{
	static const char *const units[] = { "bytes", "KiB", "MiB", "GiB", "TiB" };
	size_t unit = 0;
	for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;

	struct size_text size;
	(void)snprintf(size.text, sizeof(size.text), "%lld %s", bytes, units[unit]);
	return size;
}

static int check_number(const struct param *param, const json_t *value, struct error *err)
{
	json_int_t number = json_integer_value(value);

	if (!json_is_integer(value))
		return error_set(err, EINVAL, "%s must be an integer", param->name);
	if (number >= 0 && (uint64_t)number >= param->min && (uint64_t)number <= param->max)
		return 0;
	if (param->type == PARAM_SIZE)
		return error_set(err, EINVAL, "%s must be from %s to %s, not %s", param->name,
				 size_text((json_int_t)param->min).text,
				 size_text((json_int_t)param->max).text, size_text(number).text);
	return error_set(err, EINVAL, "%s must be from %ju to %ju, not %lld", param->name,
			 (uintmax_t)param->min, (uintmax_t)param->max, number);
}

static bool is_choice(const char *choices, const char *text)
{
	for (const char *word = choices; *word; word += strspn(word, ", ")) {
		size_t length = strcspn(word, ", ");
		if (length == strlen(text) && starts_with(word, text))
			return strcmp(text, "or") != 0;
		word += length;
	}
	return false;
}

static int check_text(const struct param *param, const json_t *value, struct error *err)
{
	const char *text = json_string_value(value);
	size_t length = json_string_length(value);

	if (!text)
		return error_set(err, EINVAL, "%s must be a string", param->name);
	if (param->type == PARAM_TEXT && length < param->min)
		return error_set(err, EINVAL, "%s must not be empty", param->name);
	if (param->type == PARAM_TEXT && length > param->max)
		return error_set(err, EINVAL, "%s is too long: the limit is %ju bytes", param->name,
				 (uintmax_t)param->max);
	if (param->type == PARAM_NAME && !name_is_valid(text)) {
		auto_free char *quoted = json_dumps(value, JSON_ENCODE_ANY);
		return error_set(
			err, EINVAL,
			"%.100s is not a valid name: use 1 to %d letters, digits, _, . and -, "
			"starting with a letter or a digit",
			quoted ? quoted : "that", NAME_SIZE - 1);
	}
	if (param->type == PARAM_PATH && (text[0] != '/' || length >= PATH_MAX))
		return error_set(err, EINVAL, "%s must be an absolute path of under %d bytes",
				 param->name, PATH_MAX);
	if (param->type == PARAM_CHOICE && !is_choice(param->choices, text))
		return error_set(err, EINVAL, "%s must be %s, not %.100s", param->name,
				 param->choices, text);
	if (param->type == PARAM_SIGNAL && !signal_from_name(text))
		return error_set(err, EINVAL, "%s must be a signal such as SIGTERM, not %.100s",
				 param->name, text);
	if (param->type == PARAM_RESTART &&
	    !restart_policy_parse(text, &(struct restart_policy){ 0 }))
		return error_set(
			err, EINVAL,
			"restart must be no, always, unless-stopped or on-failure[:COUNT], "
			"not %.100s",
			text);
	return 0;
}

static int check_list(const struct param *param, const json_t *value, struct error *err)
{
	size_t length = json_array_size(value);

	if (!json_is_array(value) || length > MAX_LIST_LENGTH)
		return error_set(err, EINVAL, "%s must be an array of at most %d strings",
				 param->name, MAX_LIST_LENGTH);
	if (length < param->min)
		return error_set(err, EINVAL, "%s must not be empty", param->name);

	for (size_t i = 0; i < length; i++) {
		const char *text = json_string_value(json_array_get(value, i));
		if (!text)
			return error_set(err, EINVAL, "%s must be an array of strings",
					 param->name);
		if (param->type == PARAM_ENV && (text[0] == '=' || !strchr(text, '=')))
			return error_set(err, EINVAL, "%s must hold KEY=VALUE, not %.100s",
					 param->name, text);
	}
	return 0;
}

static int check_labels(const struct param *param, json_t *value, struct error *err)
{
	const char *key;
	const json_t *label;
	bool valid = json_is_object(value);

	json_object_foreach (value, key, label)
		valid &= key[0] && json_is_string(label);
	if (!valid)
		return error_set(err, EINVAL, "%s must be an object of strings, with no empty key",
				 param->name);
	return 0;
}

static int check_table(json_t *params, const struct param *table, struct error *err);

static int check_objects(const struct param *param, const json_t *value, struct error *err)
{
	if (!json_is_array(value) || json_array_size(value) > param->max)
		return error_set(err, EINVAL, "%s must be an array of at most %ju", param->name,
				 (uintmax_t)param->max);

	for (size_t i = 0; i < json_array_size(value); i++) {
		json_t *item = json_array_get(value, i);
		if (!json_is_object(item))
			return error_set(err, EINVAL, "%s must be an array of objects",
					 param->name);
		if (check_table(item, param->fields, err) < 0)
			return error_wrap(err, "item %zu of %s", i + 1, param->name);
	}
	return 0;
}

static int check_one(const struct param *param, json_t *value, struct error *err)
{
	switch (param->type) {
	case PARAM_FLAG:
		if (!json_is_boolean(value))
			return error_set(err, EINVAL, "%s must be true or false", param->name);
		return 0;
	case PARAM_INTEGER:
	case PARAM_SIZE:
		return check_number(param, value, err);
	case PARAM_TEXTS:
	case PARAM_ENV:
		return check_list(param, value, err);
	case PARAM_DESTINATIONS:
		return spec_check_destinations(value, err);
	case PARAM_PORTS:
		return spec_check_ports(value, err);
	case PARAM_LABELS:
		return check_labels(param, value, err);
	case PARAM_OBJECTS:
		return check_objects(param, value, err);
	default:
		return check_text(param, value, err);
	}
}

static int check_table(json_t *params, const struct param *table, struct error *err)
{
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach_safe (params, next, name, value) {
		const struct param *param = table;
		while (param->name && strcmp(param->name, name) != 0)
			param++;

		if (!param->name)
			return error_set(err, EINVAL, "unknown parameter %.100s", name);
		if (json_is_null(value))
			json_object_del(params, name);
		else if (check_one(param, value, err) < 0)
			return error_result(err);
	}

	for (const struct param *param = table; param->name; param++)
		if (param->required && !json_object_get(params, param->name))
			return error_set(err, EINVAL, "the parameter %s is missing", param->name);
	return 0;
}

static const struct {
	const char *name;
	const struct param *params;
} methods[] = { API_METHODS };

int params_check(const char *method, json_t *params, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, method) == 0)
			return check_table(params, methods[i].params, err);
	return error_set(err, ENOSYS, "no such method: %.100s", method);
}
