#include "daemon/host/spec.h"

#include <ctype.h>
#include <string.h>
#include <sys/resource.h>

#include "base/architecture.h"
#include "base/signal_name.h"
#include "store/file_copy.h"

#define DEFAULT_STOP_TIMEOUT_MS 10000
#define DEFAULT_HEALTH_INTERVAL_MS 30000
#define DEFAULT_HEALTH_TIMEOUT_MS 30000
#define DEFAULT_HEALTH_RETRIES 3

static const char *item(const json_t *list, size_t index)
{
	return json_string_value(json_array_get(list, index));
}

static int check_list(const json_t *list, const char *name, struct error *err)
{
	if (json_is_texts(list) && json_array_size(list) <= MAX_NETWORK_LIST)
		return 0;
	return error_set(err, EINVAL, "%s must be an array of at most %d strings", name,
			 MAX_NETWORK_LIST);
}

static int check_destinations(const json_t *list, struct error *err)
{
	int result = check_list(list, "allow", err);
	for (size_t i = 0; result == 0 && i < json_array_size(list); i++)
		result = destination_parse(item(list, i), &(struct destination){ 0 }, err);
	return result;
}

static int check_ports(const json_t *list, struct error *err)
{
	int result = check_list(list, "ports", err);
	for (size_t i = 0; result == 0 && i < json_array_size(list); i++)
		result = port_parse(item(list, i), &(struct port){ 0 }, err);
	return result;
}

struct destination spec_destination(const json_t *list, size_t index)
{
	struct error ignored;
	struct destination destination;
	destination_parse(item(list, index), &destination, &ignored);
	return destination;
}

struct port spec_port(const json_t *list, size_t index)
{
	struct error ignored;
	struct port port;
	port_parse(item(list, index), &port, &ignored);
	return port;
}

static bool parse_network(struct spec *spec, struct error *err)
{
	const char *network = "none";
	json_int_t idle_timeout_ms = 0;

	if (json_unpack(spec->json, "{s?s s?o s?o s?o s?I}", "network", &network, "allow",
			&spec->allow, "ports", &spec->ports, "last_ports", &spec->last_ports,
			"idle_timeout_ms", &idle_timeout_ms) < 0)
		return false;
	spec->is_restricted = strcmp(network, "restricted") == 0;
	spec->has_network = spec->is_restricted || strcmp(network, "nat") == 0;
	spec->idle_timeout_ns = (uint64_t)idle_timeout_ms * NS_PER_MS;
	return (spec->has_network || strcmp(network, "none") == 0) &&
	       (uint64_t)idle_timeout_ms <= MAX_TIMEOUT_MS &&
	       check_destinations(spec->allow, err) == 0 && check_ports(spec->ports, err) == 0 &&
	       check_ports(spec->last_ports, err) == 0;
}

/* The owner of a namespace or a cgroup sets its rules. */
static int parse_placement(struct spec *spec, struct error *err)
{
	if (json_unpack(spec->json, "{s?s s?s}", "netns", &spec->netns, "cgroup", &spec->cgroup) <
	    0)
		return error_set(err, EBADMSG, "its description has an impossible value");
	if (spec->netns &&
	    (spec->is_restricted || json_array_size(spec->allow) || json_array_size(spec->ports)))
		return error_set(
			err, EINVAL,
			"a VM in the network namespace %s takes its policy and ports from that",
			spec->netns);
	if (spec->cgroup && !is_all_zero((const char *)&spec->limits, sizeof(spec->limits)))
		return error_set(err, EINVAL, "a VM in the cgroup %s takes its limits from that",
				 spec->cgroup);
	return 0;
}

static bool parse_limit(const json_t *json, const char *key, uint64_t least, uint64_t most,
			uint64_t *limit)
{
	const json_t *value = json_object_get(json, key);
	*limit = (uint64_t)json_integer_value(value);
	return !value || (json_is_integer(value) && (!*limit || *limit >= least) && *limit <= most);
}

static bool parse_limits(struct limits *limits, const json_t *json)
{
	return parse_limit(json, "cpu_quota", MIN_CPU_QUOTA, INT32_MAX, &limits->cpu_quota) &&
	       parse_limit(json, "host_memory", 0, INT64_MAX, &limits->host_memory) &&
	       parse_limit(json, "io_bps", MIN_IO_BPS, INT64_MAX, &limits->io_bps) &&
	       parse_limit(json, "io_iops", MIN_IO_IOPS, INT32_MAX, &limits->io_iops);
}

static bool parse_disks(struct spec *spec, json_int_t root_size)
{
	json_t *list = NULL;
	if (json_unpack(spec->json, "{s?o s?o}", "disks", &list, "mounts", &spec->mounts) < 0 ||
	    json_array_size(list) >= VM_MAX_DISKS || (uint64_t)root_size > VM_MAX_DISK)
		return false;

	spec->disks[0].size = (uint64_t)root_size;
	for (size_t i = 0; i < json_array_size(list); i++) {
		json_int_t size;
		int read_only;
		if (json_unpack(json_array_get(list, i), "{sI sb}", "size", &size, "read_only",
				&read_only) < 0 ||
		    size < 1 || (uint64_t)size > VM_MAX_DISK)
			return false;
		spec->disks[i + 1] = (struct disk){ (uint64_t)size, read_only };
	}
	return mounts_are_valid(spec->mounts, json_array_size(list) + 1);
}

bool ulimit_parse(const char *text, struct ulimit *limit)
{
	static const char *const names[RLIM_NLIMITS] = {
		/* clang-format off */
		[RLIMIT_CPU] = "cpu=", [RLIMIT_FSIZE] = "fsize=", [RLIMIT_DATA] = "data=",
		[RLIMIT_STACK] = "stack=", [RLIMIT_CORE] = "core=", [RLIMIT_RSS] = "rss=",
		[RLIMIT_NPROC] = "nproc=", [RLIMIT_NOFILE] = "nofile=", [RLIMIT_MEMLOCK] = "memlock=",
		[RLIMIT_AS] = "as=", [RLIMIT_LOCKS] = "locks=", [RLIMIT_SIGPENDING] = "sigpending=",
		[RLIMIT_MSGQUEUE] = "msgqueue=", [RLIMIT_NICE] = "nice=", [RLIMIT_RTPRIO] = "rtprio=",
		[RLIMIT_RTTIME] = "rttime=",
		/* clang-format on */
	};
	char *end;

	for (limit->resource = 0; !starts_with(text, names[limit->resource]);)
		if (++limit->resource == RLIM_NLIMITS)
			return false;
	text += strlen(names[limit->resource]);
	limit->soft = limit->hard = strtoull(text, &end, 10);
	if (end > text && *end == ':')
		limit->hard = strtoull(text = end + 1, &end, 10);
	return end > text && !*end && limit->soft <= limit->hard;
}

static bool parse_guest(struct spec *spec)
{
	int read_only = 0;

	if (json_unpack(spec->json, "{s?s s?o s?o s?o s?o s?o s?b}", "hostname", &spec->hostname,
			"extra_hosts", &spec->extra_hosts, "dns", &spec->dns, "dns_search",
			&spec->dns_search, "sysctls", &spec->sysctls, "ulimits", &spec->ulimits,
			"read_only", &read_only) < 0)
		return false;
	spec->read_only = read_only;
	spec->has_old_volumes = json_is_true(json_object_get(spec->json, "has_old_volumes"));
	return json_is_texts(spec->extra_hosts) && json_is_texts(spec->dns) &&
	       json_is_texts(spec->dns_search) && json_is_texts(spec->sysctls) &&
	       json_is_texts(spec->ulimits);
}

bool restart_policy_parse(const char *text, struct restart_policy *policy)
{
	const char *limited = "on-failure:";
	*policy = (struct restart_policy){
		.text = text,
		.always = strcmp(text, "always") == 0 || strcmp(text, "unless-stopped") == 0,
		.on_failure = strcmp(text, "on-failure") == 0 || starts_with(text, limited),
	};
	if (!starts_with(text, limited))
		return policy->always || policy->on_failure || strcmp(text, "no") == 0;

	const char *digits = text + strlen(limited);
	size_t length = strspn(digits, "0123456789");
	policy->limit = (uint32_t)strtoul(digits, NULL, 10);
	return length > 0 && length < 10 && !digits[length];
}

static bool parse_health(struct health_check *check, json_t *json)
{
	json_int_t interval = DEFAULT_HEALTH_INTERVAL_MS, timeout = DEFAULT_HEALTH_TIMEOUT_MS;
	json_int_t start_period = 0, start_interval = 0, retries = DEFAULT_HEALTH_RETRIES;

	if (json_unpack(json, "{s?o s?I s?I s?I s?I s?I}", "health_command", &check->command,
			"health_interval_ms", &interval, "health_timeout_ms", &timeout,
			"health_start_period_ms", &start_period, "health_start_interval_ms",
			&start_interval, "health_retries", &retries) < 0)
		return false;
	check->interval_ns = (uint64_t)interval * NS_PER_MS;
	check->timeout_ns = (uint64_t)timeout * NS_PER_MS;
	check->start_period_ns = (uint64_t)start_period * NS_PER_MS;
	check->start_interval_ns = (uint64_t)start_interval * NS_PER_MS;
	check->retries = (uint32_t)retries;
	return json_is_texts(check->command) && interval > 0 && timeout > 0 && retries > 0 &&
	       retries <= INT32_MAX && start_period >= 0 && start_interval >= 0 &&
	       (uint64_t)MAX(MAX(interval, timeout), MAX(start_period, start_interval)) <=
		       MAX_TIMEOUT_MS;
}

static bool parse_service(struct spec *spec)
{
	const char *restart = "no", *stop_signal = NULL;
	json_int_t stop_timeout = DEFAULT_STOP_TIMEOUT_MS;

	if (json_unpack(spec->json, "{s?s s?s s?s s?s s?I}", "image", &spec->image, "image_id",
			&spec->image_id, "restart", &restart, "stop_signal", &stop_signal,
			"stop_timeout_ms", &stop_timeout) < 0)
		return false;
	spec->stop_signal = stop_signal ? signal_from_name(stop_signal) : 0;
	spec->stop_timeout_ms = (uint64_t)stop_timeout;
	return spec->stop_timeout_ms <= MAX_TIMEOUT_MS &&
	       restart_policy_parse(restart, &spec->restart) &&
	       parse_health(&spec->health, spec->json);
}

static bool parse_cpu_model(struct spec *spec)
{
	static const char *const models[] = { "host", [2] = "x86-64-v2", [3] = "x86-64-v3" };

	spec->cpu_model = models[0];
	if (json_unpack(spec->json, "{s?s}", "cpu_model", &spec->cpu_model) < 0)
		return false;
	for (spec->cpu_level = 0; spec->cpu_level < ARRAY_SIZE(models); spec->cpu_level++)
		if (models[spec->cpu_level] &&
		    strcmp(spec->cpu_model, models[spec->cpu_level]) == 0)
			return true;
	return false;
}

/* Returns a new reference to the same description in today's form. */
static json_t *bring_up_to_date(json_t *stored)
{
	const json_t *volumes = json_object_get(stored, "volumes");
	if (!volumes || json_array_size(volumes) > MAX_MOUNTS)
		return json_incref(stored);

	json_t *json = json_copy(stored);
	unsigned disk = (unsigned)json_array_size(json_object_get(json, "disks"));
	json_object_set_new(json, "mounts", mounts_from_volumes(volumes, disk ?: VM_MAX_DISKS));
	json_object_set(json, "has_old_volumes", json_true());
	json_object_del(json, "volumes");
	return json;
}

int spec_parse(struct spec *spec, json_t *stored, struct error *err)
{
	auto_json json_t *json = bring_up_to_date(stored);
	struct spec parsed = { .json = json };
	json_int_t cpus, memory, disk_size, allow_fork = 0;
	int agent, own_kernel, own_initrd, stdin_open = 0, tty = 0;
	json_error_t problem;

	if (architecture_check(json_text(json, "architecture"), err) < 0)
		return error_result(err);
	if (json_unpack_ex(json, &problem, 0,
			   "{sI sI sI sb sb sb s?s s?s s?s s?s s?o s?o s?o s?b s?b s?I s?s}",
			   "cpus", &cpus, "memory", &memory, "disk_size", &disk_size, "agent",
			   &agent, "own_kernel", &own_kernel, "own_initrd", &own_initrd, "append",
			   &parsed.append, "init", &parsed.init, "workdir", &parsed.workdir, "user",
			   &parsed.user, "command", &parsed.command, "env", &parsed.env, "labels",
			   &parsed.labels, "stdin", &stdin_open, "tty", &tty, "allow_fork",
			   &allow_fork, "family", &parsed.family) < 0)
		return error_set(err, EBADMSG, "its description is invalid: %s", problem.text);

	parsed.cpus = (uint32_t)cpus;
	parsed.memory = (uint64_t)memory;
	if (cpus < 1 || cpus > VM_MAX_CPUS || parsed.memory < VM_MIN_MEMORY ||
	    parsed.memory > VM_MAX_MEMORY || parsed.memory % VM_MEMORY_ALIGN ||
	    !parse_disks(&parsed, disk_size) || !parse_service(&parsed) ||
	    !parse_limits(&parsed.limits, json) || !json_is_texts(parsed.command) ||
	    !json_is_texts(parsed.env) || (parsed.labels && !json_is_object(parsed.labels)) ||
	    allow_fork < 0 || allow_fork > MAX_ALLOW_FORK || (allow_fork > 0 && !parsed.family) ||
	    !parse_cpu_model(&parsed) || !parse_guest(&parsed) || !parse_network(&parsed, err))
		return error_set(err, EBADMSG, "its description has an impossible value");
	if (parse_placement(&parsed, err) < 0)
		return error_result(err);

	parsed.agent = agent;
	parsed.own_kernel = own_kernel;
	parsed.own_initrd = own_initrd;
	parsed.stdin_open = stdin_open;
	parsed.tty = tty;
	parsed.allow_fork = (uint32_t)allow_fork;
	*spec = spec_share(&parsed);
	return 0;
}

int spec_replace(struct spec *spec, json_t *json, struct error *err)
{
	struct spec parsed;
	if (spec_parse(&parsed, json, err) < 0)
		return error_result(err);
	spec_free(spec);
	*spec = parsed;
	return 0;
}

int spec_with_mounts(struct spec *spec, const struct spec *from, json_t *mounts, struct error *err)
{
	auto_json json_t *json = json_copy(from->json);

	json_object_set_new(json, "mounts", mounts);
	return spec_parse(spec, json, err);
}

struct spec spec_share(const struct spec *spec)
{
	json_incref(spec->json);
	return *spec;
}

void spec_free(struct spec *spec)
{
	json_decref(spec->json);
	*spec = (struct spec){ 0 };
}

const char *disk_name(size_t index)
{
	static const char *const names[VM_MAX_DISKS] = {
		FILE_DISK, FILE_DISK "-1", FILE_DISK "-2", FILE_DISK "-3", FILE_DISK "-4",
	};
	return names[index];
}

static json_t *volumes_on(const struct spec *spec, size_t disk)
{
	json_t *list = NULL;

	for_each_mount (mount, i, spec->mounts)
		if (mount.disk == disk)
			json_array_append_new(
				list = list ?: json_array(),
				json_pack("{ss ss}", "name", mount.source, "path", mount.path));
	return list;
}

json_t *spec_describe_disks(const struct spec *spec)
{
	json_t *list = json_array();
	int letter = spec->disks[0].size ? 'b' : 'a';

	for (size_t i = 1; i < VM_MAX_DISKS && spec->disks[i].size; i++)
		json_array_append_new(list, json_pack("{so sI sb so*}", "device",
						      json_sprintf("/dev/vd%c", letter++), "size",
						      (json_int_t)spec->disks[i].size, "read_only",
						      spec->disks[i].read_only, "volumes",
						      volumes_on(spec, i)));
	return list;
}

json_t *spec_describe_limits(const struct spec *spec)
{
	const struct limits *limits = &spec->limits;
	return json_pack("{sI sI sI sI}", "cpu_quota", (json_int_t)limits->cpu_quota, "host_memory",
			 (json_int_t)limits->host_memory, "io_bps", (json_int_t)limits->io_bps,
			 "io_iops", (json_int_t)limits->io_iops);
}

struct spec_files spec_files(const struct spec *spec)
{
	struct spec_files files = { { NULL } };
	size_t count = 0;

	for (size_t i = 0; i < VM_MAX_DISKS; i++) {
		files.sizes[count] = spec->disks[i].size;
		if (spec->disks[i].size)
			files.names[count++] = disk_name(i);
	}
	if (spec->own_kernel)
		files.names[count++] = FILE_KERNEL;
	if (spec->own_initrd)
		files.names[count++] = FILE_INITRD;
	return files;
}

static int link_file(int source_dir, int target_dir, const char *name, struct error *err)
{
	if (linkat(source_dir, name, target_dir, name, 0) < 0)
		return error_errno(err, "sharing its %s", name);
	return 0;
}

int spec_link_constant_files(const struct spec *spec, int source_dir, int target_dir,
			     struct error *err)
{
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		if (spec->disks[i].read_only &&
		    link_file(source_dir, target_dir, disk_name(i), err) < 0)
			return error_result(err);
	if (spec->own_kernel && link_file(source_dir, target_dir, FILE_KERNEL, err) < 0)
		return error_result(err);
	return spec->own_initrd ? link_file(source_dir, target_dir, FILE_INITRD, err) : 0;
}

int spec_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err)
{
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		if (disk_is_writable(&spec->disks[i]) &&
		    file_copy_named(source_dir, target_dir, disk_name(i), err) < 0)
			return error_result(err);
	return spec_link_constant_files(spec, source_dir, target_dir, err);
}
