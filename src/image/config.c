#include "image/config.h"

#include "arch/host.h"
#include "base/sha256.h"
#include "base/util.h"
#include "image/artifact.h"

static const char *text_or(const json_t *object, const char *key, const char *otherwise)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text && text[0] ? text : otherwise;
}

const json_t *image_config_diff_ids(const json_t *config)
{
	return json_object_get(json_object_get(config, "rootfs"), "diff_ids");
}

int image_config_check(const json_t *config, struct error *err)
{
	const char *os = text_or(config, "os", "linux");
	const char *architecture = text_or(config, "architecture", IMAGE_ARCHITECTURE);
	const json_t *diff_ids = image_config_diff_ids(config);

	if (json_object_get(config, ARTIFACT_VERSION_KEY))
		return error_set(err, EMEDIUMTYPE,
				 "it is a snapshot, not an image; use `vmctl run --from`");
	if (!json_is_object(json_object_get(config, "rootfs")))
		return error_set(err, EBADMSG,
				 "it is no container image: its configuration has no rootfs");
	if (strcmp(os, "linux") != 0 || (strcmp(architecture, IMAGE_ARCHITECTURE) != 0 &&
					 strcmp(architecture, IMAGE_ARCHITECTURE_32) != 0))
		return error_set(
			err, ENOTSUP,
			"it is for %.40s/%.40s, and this host runs linux/" IMAGE_ARCHITECTURE
			"; use an image that was built for that",
			os, architecture);
	if (json_array_size(diff_ids) > IMAGE_MAX_LAYERS)
		return error_set(err, EINVAL, "it has %zu layers, and the limit is %d",
				 json_array_size(diff_ids), IMAGE_MAX_LAYERS);
	for (size_t i = 0; i < json_array_size(diff_ids); i++)
		if (!sha256_hex(json_string_value(json_array_get(diff_ids, i))))
			return error_set(err, EBADMSG,
					 "its configuration gives layer %zu no SHA-256 digest",
					 i + 1);
	return 0;
}

/* Go writes what is not set as null, "", [] or 0. */
static void set(json_t *settings, const char *name, json_t *value)
{
	bool is_unset = json_is_null(value) ||
			(json_is_string(value) && !json_string_length(value)) ||
			(json_is_array(value) && !json_array_size(value)) ||
			(json_is_integer(value) && !json_integer_value(value));
	if (value && !is_unset)
		json_object_set(settings, name, value);
}

static void set_milliseconds(json_t *settings, const char *name, const json_t *nanoseconds)
{
	json_int_t value = json_integer_value(nanoseconds);
	if (value > 0)
		json_object_set_new(settings, name,
				    json_integer(MAX(value / (json_int_t)NS_PER_MS, 1)));
}

/* Its first word is NONE, CMD or CMD-SHELL. */
static json_t *health_command(const json_t *test, const json_t *shell)
{
	const char *kind = json_string_value(json_array_get(test, 0));
	if (!kind || !starts_with(kind, "CMD"))
		return NULL;

	json_t *command = strcmp(kind, "CMD") == 0 ? json_array()
			  : json_array_size(shell) ? json_deep_copy(shell)
						   : json_pack("[ss]", "/bin/sh", "-c");
	for (size_t i = 1; i < json_array_size(test); i++)
		json_array_append(command, json_array_get(test, i));
	return command;
}

static void set_health(json_t *settings, const json_t *check, const json_t *shell)
{
	json_auto_t *command = health_command(json_object_get(check, "Test"), shell);

	set(settings, "health_command", command);
	set(settings, "health_retries", json_object_get(check, "Retries"));
	set_milliseconds(settings, "health_interval_ms", json_object_get(check, "Interval"));
	set_milliseconds(settings, "health_timeout_ms", json_object_get(check, "Timeout"));
	set_milliseconds(settings, "health_start_period_ms", json_object_get(check, "StartPeriod"));
	set_milliseconds(settings, "health_start_interval_ms",
			 json_object_get(check, "StartInterval"));
}

/* An item with no value leaves its variable unset. */
static json_t *variables(const json_t *list)
{
	json_t *kept = json_array();
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));
		if (!text || (text[0] != '=' && strchr(text, '=')))
			json_array_append(kept, json_array_get(list, i));
	}
	return kept;
}

json_t *image_config_settings(const json_t *config)
{
	static const char *const names[][2] = {
		{ "Entrypoint", "entrypoint" },
		{ "Cmd", "command" },
		{ "User", "user" },
		{ "WorkingDir", "workdir" },
		{ "Labels", "labels" },
		{ "StopSignal", "stop_signal" },
	};
	const json_t *process = json_object_get(config, "config");
	json_auto_t *env = variables(json_object_get(process, "Env"));
	json_t *settings = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		set(settings, names[i][1], json_object_get(process, names[i][0]));
	set(settings, "env", env);
	set_health(settings, json_object_get(process, "Healthcheck"),
		   json_object_get(process, "Shell"));
	return settings;
}
