#include "daemon/api/run_params.h"

#include "daemon/api/params.h"
#include "image/config.h"

static const char *first_given(const struct call *call, const char *const *names)
{
	while (*names && (!param(call, *names) || json_is_false(param(call, *names))))
		names++;
	return *names;
}

#define FIRST_GIVEN(call, ...) first_given(call, (const char *const[]){ __VA_ARGS__, NULL })

static int check_source(const struct call *call, struct error *err)
{
	const char *name;
	bool has_root = param(call, "rootfs") || param(call, "image");

	if (param(call, "from")) {
		name = FIRST_GIVEN(call, "rootfs", "image", "cpus", "cpu_model", "memory",
				   "disk_size", "disks", "volumes", "extra_hosts", "dns",
				   "dns_search", "sysctls", "ulimits", "read_only", "publish_all",
				   "kernel", "initrd", "append", "init", "no_agent");
		return name ? error_set(err, EINVAL,
					"%s cannot be given with from: the snapshot "
					"fixes the machine",
					name)
			    : 0;
	}
	if (param(call, "rootfs") && param(call, "image"))
		return error_set(err, EINVAL, "a VM has one source: give --rootfs or --image");
	if (param_flag(call, "no_agent") &&
	    (name = FIRST_GIVEN(call, "image", "command", "entrypoint", "env", "workdir", "user",
				"allow_fork", "copies", "volumes", "mounts", "hostname",
				"extra_hosts", "dns", "dns_search", "sysctls", "ulimits",
				"read_only", "health_command", "stop_signal")))
		return error_set(err, EINVAL, "%s cannot be given to a VM with no agent", name);
	if (!has_root && !param_flag(call, "no_agent"))
		return error_set(err, EINVAL,
				 "a VM needs a source: --image, --rootfs, --from, or --kernel with "
				 "--no-agent");
	if (!has_root && param(call, "disk_size"))
		return error_set(err, EINVAL, "disk_size needs a rootfs to make the disk from");
	return 0;
}

int run_params_check(const struct call *call, struct error *err)
{
	const char *name, *restart = param_text(call, "restart");

	if (param_flag(call, "attach") && !FIRST_GIVEN(call, "command", "entrypoint", "image"))
		return error_set(err, EINVAL, "attach needs a command");
	if (param_flag(call, "auto_remove") && restart && strcmp(restart, "no") != 0)
		return error_set(err, EINVAL, "a VM cannot both restart and be removed by --rm");
	if (!param(call, "stack") && (name = FIRST_GIVEN(call, "service", "aliases", "volumes",
							 "networks", "addresses", "replica")))
		return error_set(err, EINVAL, "%s can only be given with a stack", name);
	if (param(call, "stack") && param(call, "netns"))
		return error_set(err, EINVAL, "a VM in a stack cannot be given a netns");
	if (param(call, "stack") && !param(call, "service"))
		return error_set(err, EINVAL, "a VM in a stack needs the name of its service");
	if (json_array_size(param(call, "mounts")) + json_array_size(param(call, "volumes")) >
	    MAX_MOUNTS)
		return error_set(err, EINVAL, "a VM can have at most %d mounts", MAX_MOUNTS);
	return check_source(call, err);
}

/* As in Docker, another entrypoint has no use for the image's command. Nor has another init. */
static void merge(json_t *params, json_t *settings)
{
	if (json_object_get(params, "entrypoint") || json_object_get(params, "init"))
		json_object_del(settings, "command");
	if (json_object_get(params, "init"))
		json_object_del(settings, "entrypoint");

	if (json_array_extend(json_object_get(settings, "env"), json_object_get(params, "env")) ==
	    0)
		json_object_del(params, "env");
	if (json_object_update(json_object_get(settings, "labels"),
			       json_object_get(params, "labels")) == 0)
		json_object_del(params, "labels");
	json_object_update_missing(params, settings);
	json_object_update_missing_new(params, json_pack("{ss}", "stop_signal", "SIGTERM"));
}

/* Each key of `exposed` is PORT or PORT/PROTOCOL. */
static void publish_exposed(json_t *params, json_t *exposed)
{
	json_t *ports = json_copy(json_object_get(params, "ports")) ?: json_array();
	const char *text;
	const json_t *value;

	json_object_foreach (exposed, text, value) {
		struct port port;
		bool is_wanted =
			!strchr(text, ':') && port_parse(text, &port, &(struct error){ 0 }) == 0;
		for (size_t i = 0; is_wanted && i < json_array_size(ports); i++)
			is_wanted = spec_port(ports, i).guest != port.guest ||
				    spec_port(ports, i).protocol != port.protocol;
		if (is_wanted)
			json_array_append_new(ports, json_string(text));
	}
	json_object_set_new(params, "ports", ports);
}

static int apply_image(struct call *call, const struct image *image, struct error *err)
{
	auto_json json_t *config = images_read_config(image->id.text, err);
	if (!config)
		return error_result(err);
	auto_json json_t *settings = image_config_settings(config);
	merge(call->params, settings);
	if (param_flag(call, "publish_all"))
		publish_exposed(call->params,
				json_object_get(json_object_get(config, "config"), "ExposedPorts"));
	if (params_check("vm.run", call->params, err) < 0)
		return error_wrap(err, "the image %s has an unusable configuration",
				  param_text(call, "image"));

	json_object_set_new(call->params, "image_id", json_string(image->id.text));
	if (image->name[0])
		json_object_set_new(call->params, "image", json_string(image->name));
	return 0;
}

int run_params_complete(struct call *call, const struct image *image, struct error *err)
{
	if (image && apply_image(call, image, err) < 0)
		return error_result(err);

	/* These are release 0.3.0's, by which each service had a volume of its own. */
	for (size_t i = 0; i < json_array_size(param(call, "volumes")); i++) {
		const json_t *volume = json_array_get(param(call, "volumes"), i);
		json_object_update_missing_new(call->params, json_pack("{s[]}", "mounts"));
		json_array_append_new(param(call, "mounts"),
				      json_pack("{ss ss ss sb}", "type", "volume", "source",
						json_text(volume, "name"), "path",
						json_text(volume, "path"), "is_services", true));
	}

	json_t *command = json_array();
	json_array_extend(command, param(call, "entrypoint"));
	json_array_extend(command, param(call, "command"));
	json_object_set_new(call->params, "command", command);
	if (json_array_size(command) == 0)
		json_object_del(call->params, "command");
	return 0;
}
