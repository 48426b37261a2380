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
				   "disk_size", "disks", "volumes", "kernel", "initrd", "append",
				   "init", "no_agent");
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
				"allow_fork", "copies", "volumes", "health_command",
				"stop_signal")))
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
	if (!param(call, "stack") && (name = FIRST_GIVEN(call, "service", "aliases", "volumes")))
		return error_set(err, EINVAL, "%s can only be given with a stack", name);
	if (param(call, "stack") && !param(call, "service"))
		return error_set(err, EINVAL, "a VM in a stack needs the name of its service");
	if (json_array_size(param(call, "disks")) + (json_array_size(param(call, "volumes")) > 0) >=
	    VM_MAX_DISKS)
		return error_set(err, EINVAL, "a VM with volumes can have at most %d more disks",
				 VM_MAX_DISKS - 2);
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

static int apply_image(struct call *call, const struct image *image, struct error *err)
{
	auto_json json_t *config = images_read_config(image->id.text, err);
	if (!config)
		return error_result(err);
	auto_json json_t *settings = image_config_settings(config);
	merge(call->params, settings);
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

	json_t *command = json_array();
	json_array_extend(command, param(call, "entrypoint"));
	json_array_extend(command, param(call, "command"));
	json_object_set_new(call->params, "command", command);
	if (json_array_size(command) == 0)
		json_object_del(call->params, "command");
	return 0;
}
