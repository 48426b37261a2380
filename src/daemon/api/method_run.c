/* vm.run: turns its many parameters into the options of op_run(). */
#include "daemon/api/pull.h"
#include "daemon/api/run_params.h"
#include "daemon/ops/run_files.h"
#include "daemon/vm/describe.h"

#define DEFAULT_MEMORY (512 * MIB)

static json_t *read_settings(const struct call *call, struct error *err)
{
	static const char *const names[] = {
		/* clang-format off */
		"append", "init", "workdir", "user", "command", "stdin", "tty",
		"allow_fork", "image", "image_id", "restart", "stop_signal", "stop_timeout_ms",
		"health_command", "health_interval_ms", "health_timeout_ms",
		"health_start_period_ms", "health_start_interval_ms", "health_retries", "cpu_model",
		"extra_hosts", "dns", "dns_search", "sysctls", "ulimits", "read_only",
		/* clang-format on */
	};
	json_t *settings = call_settings(call, err);

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		json_mirror(settings, call->params, names[i]);
	if (param_flag(call, "no_health_check"))
		json_object_set(settings, "health_command", json_null());
	if (param(call, "from"))
		return settings;

	uint64_t memory = roundup(param_number(call, "memory", DEFAULT_MEMORY), VM_MEMORY_ALIGN);
	json_object_update_new(settings,
			       json_pack("{sI sI sI sb sb sb}", "cpus",
					 (json_int_t)param_number(call, "cpus", 1), "memory",
					 (json_int_t)memory, "disk_size", (json_int_t)0, "agent",
					 !param_flag(call, "no_agent"), "own_kernel",
					 param(call, "kernel") != NULL, "own_initrd",
					 param(call, "initrd") != NULL));
	return settings;
}

static struct run_files read_files(const struct call *call)
{
	return (struct run_files){
		.peer = call->peer,
		.rootfs = param_text(call, "rootfs"),
		.kernel = param_text(call, "kernel"),
		.initrd = param_text(call, "initrd"),
		.disk_size = param_number(call, "disk_size", 0),
		.disks = param(call, "disks"),
		.mounts = param(call, "mounts"),
		.copies = param(call, "copies"),
	};
}

/* A pull is no part of the operation, so that a daemon which is stopping does not wait for it. */
static int complete_params(struct call *call, struct error *err)
{
	struct image image;
	struct run_files files = read_files(call);
	if (run_params_check(call, err) < 0 || run_files_check(&files, err) < 0)
		return error_result(err);
	if (!param(call, "image"))
		return run_params_complete(call, NULL, err);

	operation_end(&call->operation);
	if (pull_image(call, "missing", &image, err) < 0 || call_begin(call, err) < 0)
		return error_result(err);
	return run_params_complete(call, &image, err);
}

int method_run(struct call *call, struct error *err)
{
	auto_vm_list struct vm_list made = registry_with_key(call->key);
	if (made.count > 0) {
		call->result = vm_describe(made.vms[0]);
		return 0;
	}

	auto_json json_t *settings =
		complete_params(call, err) < 0 ? NULL : read_settings(call, err);
	if (!settings)
		return error_result(err);
	struct run_options options = {
		.name = param_text(call, "name"),
		.key = call->key,
		.from = param_text(call, "from"),
		.settings = settings,
		.files = read_files(call),
		.owner = param_text(call, "owner"),
		.replaces = param_text(call, "replaces"),
		.member = { .aliases = param(call, "aliases"),
			    .networks = param(call, "networks"),
			    .addresses = param(call, "addresses"),
			    .replica = (unsigned)param_number(call, "replica", 1) },
		.ram = param_ram_mode(call),
		.auto_remove = param_flag(call, "auto_remove"),
		.require_reflink = param_flag(call, "require_reflink"),
		.main_command = { .rows = param_number(call, "rows", 0),
				  .cols = param_number(call, "cols", 0),
				  .stdin_open = param_flag(call, "stdin"),
				  .tty = param_flag(call, "tty"),
				  .detach = !param_flag(call, "attach") },
	};
	copy_text(options.member.stack, json_text(call->params, "stack"));
	copy_text(options.member.service, json_text(call->params, "service"));

	auto_acquired struct vm *vm = op_run(&options, &call->result_fd, &call->exit_status, err);
	if (!vm)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}
