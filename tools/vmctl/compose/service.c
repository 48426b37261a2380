#include <ctype.h>

#include "base/units.h"
#include "base/util.h"
#include "model.h"
#include "service_keys.h"

#define MAX_NAME 63
/* A limit is meant for a process, and a VM has a kernel to hold as well. */
#define LEAST_MEMORY (128 * MIB)

bool service_name_is_valid(const char *name)
{
	for (const char *c = name; *c; c++)
		if (!isalnum((unsigned char)*c) && (c == name || !strchr("_.-", *c)))
			return false;
	return *name && strlen(name) <= MAX_NAME;
}

static int read_text(const struct key *key)
{
	const char *text = key_text(key, key->value);
	return !text ? FAILED : *text ? json_object_set(key->run, key->param, key->value) : 0;
}

/* To YAML 1.1, and to the tools that write it, a bare "no" is false. */
static int read_restart(const struct key *key)
{
	const char *text = json_string_value(key->value);
	return text && (!strcasecmp(text, "false") || !strcmp(text, "no")) ? 0 : read_text(key);
}

static int read_flag(const struct key *key)
{
	int flag = key_boolean(key, key->value);
	return flag > 0 ? json_object_set_new(key->run, key->param, json_true()) : flag;
}

static int read_number(const struct key *key, const char *(*parse)(const char *, uint64_t *),
		       uint64_t least)
{
	uint64_t number = 0;
	const char *text = key_text(key, key->value);
	const char *problem = text && strcmp(text, "0") ? parse(text, &number) : NULL;
	if (!text || problem)
		return text ? key_fail(key, ": \"%s\" %s", text, problem) : FAILED;
	/* Zero asks for the default, or for no limit, unless it is a time to wait. */
	if (number == 0 && least > 0)
		return 0;
	return json_object_set_new(key->run, key->param,
				   json_integer((json_int_t)MAX(number, least)));
}

static const char *parse_cpus(const char *text, uint64_t *count)
{
	char *end;
	double share = strtod(text, &end);
	if (*end || end == text || !(share >= 0 && share <= INT32_MAX))
		return "is not a number of CPUs";
	*count = (uint64_t)share + ((double)(uint64_t)share < share);
	return NULL;
}

static int read_cpus(const struct key *key)
{
	return read_number(key, parse_cpus, 1);
}

static int read_count(const struct key *key)
{
	return read_number(key, parse_count, 1);
}

static int read_size(const struct key *key)
{
	return read_number(key, parse_size, LEAST_MEMORY);
}

static int read_interval(const struct key *key)
{
	return read_number(key, parse_duration, 1);
}

static int read_wait(const struct key *key)
{
	return read_number(key, parse_duration, 0);
}

static int read_labels(const struct key *key)
{
	const char *name;
	json_t *value, *pairs = key_pairs(key);
	json_object_foreach (pairs, name, value)
		json_object_set_new(field_of(key->run, "labels", json_object), name,
				    json_string(json_text(pairs, name)));
	return pairs ? 0 : FAILED;
}

static int read_replicas(const struct key *key)
{
	const char *text = key_text(key, key->value);
	uint64_t count = 0;
	if (text && strcmp(text, "0") && (parse_count(text, &count) || count > MAX_SERVICES))
		return key_fail(key, ": \"%s\" is not a number from 0 to %d", text, MAX_SERVICES);
	return !text	    ? FAILED
	       : count == 1 ? 0
			    : json_object_set_new(key->result, "replicas",
						  json_integer((json_int_t)count));
}

static int read_profiles(const struct key *key)
{
	return key_list(key) ? 0 : FAILED;
}

/*
 * For what is so in any case: every port is open within a stack, every VM has an init, and its root
 * may do anything to its kernel.
 */
static int read_nothing(const struct key *key)
{
	(void)key;
	return 0;
}

static key_reader read_section;

static const struct known_key {
	const char *path;
	key_reader *read;
	const char *param;
} known_keys[] = {
	{ "image", read_image },
	{ "platform", read_platform },
	{ "pull_policy", read_pull_policy },
	{ "build", read_section },
	{ "build.context", read_build_text, "context" },
	{ "build.dockerfile", read_build_text, "file" },
	{ "build.target", read_build_text, "target" },
	{ "build.args", read_build_args },

	{ "command", read_command, "command" },
	{ "entrypoint", read_command, "entrypoint" },
	{ "environment", read_environment },
	{ "env_file", read_env_files },
	{ "working_dir", read_text, "workdir" },
	{ "user", read_text, "user" },
	{ "tty", read_flag, "tty" },
	{ "stdin_open", read_flag, "stdin" },
	{ "init", read_nothing },
	{ "privileged", read_nothing },
	{ "cap_add", read_nothing },
	{ "restart", read_restart, "restart" },
	{ "stop_signal", read_text, "stop_signal" },
	{ "stop_grace_period", read_wait, "stop_timeout_ms" },
	{ "depends_on", read_depends_on },
	{ "links", read_links },
	{ "profiles", read_profiles },
	{ "labels", read_labels },

	{ "healthcheck", read_section },
	{ "healthcheck.test", read_health_test, "health_command" },
	{ "healthcheck.disable", read_flag, "no_health_check" },
	{ "healthcheck.interval", read_interval, "health_interval_ms" },
	{ "healthcheck.timeout", read_interval, "health_timeout_ms" },
	{ "healthcheck.start_period", read_wait, "health_start_period_ms" },
	{ "healthcheck.start_interval", read_interval, "health_start_interval_ms" },
	{ "healthcheck.retries", read_count, "health_retries" },

	{ "ports", read_ports },
	{ "expose", read_nothing },
	{ "networks", read_networks },
	{ "network_mode", read_network_mode },
	{ "container_name", read_container_name },
	{ "hostname", read_text, "hostname" },
	{ "extra_hosts", read_texts, "extra_hosts" },
	{ "dns", read_texts, "dns" },
	{ "dns_search", read_texts, "dns_search" },
	{ "sysctls", read_sysctls },
	{ "ulimits", read_ulimits },

	{ "volumes", read_volumes },
	{ "tmpfs", read_tmpfs },
	{ "shm_size", read_shm_size },
	{ "read_only", read_flag, "read_only" },
	{ "secrets", read_files, "secrets" },
	{ "configs", read_files, "configs" },

	{ "cpus", read_cpus, "cpus" },
	{ "mem_limit", read_size, "memory" },
	{ "storage_opt", read_section },
	{ "storage_opt.size", read_size, "disk_size" },
	{ "scale", read_replicas },
	{ "deploy", read_section },
	{ "deploy.mode", read_nothing },
	{ "deploy.replicas", read_replicas },
	{ "deploy.resources", read_section },
	{ "deploy.resources.limits", read_section },
	{ "deploy.resources.limits.cpus", read_cpus, "cpus" },
	{ "deploy.resources.limits.memory", read_size, "memory" },
};

static int read_field(const struct key *section, const char *field, json_t *value)
{
	auto_free char *where = format_text("%s.%s", section->where, field);
	const char *path = where + strlen("services..") + strlen(section->service);
	struct key key = *section;
	key.where = where;
	key.value = value;

	for (size_t i = 0; i < ARRAY_SIZE(known_keys); i++) {
		key.param = known_keys[i].param;
		if (!strcmp(known_keys[i].path, path))
			return json_is_null(value) ? 0 : known_keys[i].read(&key);
	}
	if (!starts_with(field, "x-"))
		warn_unsupported("%s", where);
	return 0;
}

static int read_section(const struct key *key)
{
	const char *field;
	json_t *value, *mapping = key_mapping(key);
	json_object_foreach (mapping, field, value)
		if (read_field(key, field, value) < 0)
			return FAILED;
	return mapping ? 0 : FAILED;
}

static int read_service(const struct key *key)
{
	if (!service_name_is_valid(key->service))
		return key_fail(key, ": a name is letters, digits, _, . and -, at most %d",
				MAX_NAME);
	if (json_is_object(json_object_get(key->value, "build")))
		field_of(key->result, "build", json_object);
	if (read_section(key) < 0)
		return FAILED;
	if (!json_object_get(key->run, "image") && !json_object_get(key->result, "build"))
		return key_fail(key, " has neither an image nor a build");
	if (finish_networks(key) < 0)
		return FAILED;
	finish_image(key);
	finish_environment(key);
	finish_mounts(key);
	if (json_object_get(key->value, "container_name") && service_replicas(key->result) > 1)
		return key_fail(key, " has replicas, which cannot share a container_name");
	return 0;
}

json_t *service_read(const struct project *project, const char *name, json_t *written)
{
	auto_free char *where = format_text("services.%s", name);
	auto_json json_t *result =
		allocated(json_pack("{s{} s{} ss}", "run", "depends_on", "pull", "missing"));
	struct key key = { project, name, where, written, result, json_object_get(result, "run") };
	return read_service(&key) < 0 ? NULL : take_ptr(result);
}
