/* vm.run and vm.start: a VM from an image, a root file system, a kernel, a snapshot or its disk. */
#include "daemon/api/pull.h"
#include "daemon/api/run_params.h"
#include "daemon/host/boot_files.h"
#include "daemon/host/host.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/limit_spec.h"
#include "daemon/ops/monitor.h"
#include "daemon/ops/network_spec.h"
#include "daemon/ops/run_files.h"
#include "daemon/ops/snapshot.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/network.h"
#include "daemon/vm/stack.h"
#include "daemon/vm/volumes.h"
#include "daemon/watch/health.h"
#include "daemon/watch/restart.h"

#define DEFAULT_MEMORY (512 * MIB)

/* Applies to `json`, a spec, what the call says about processes, labels, forks and the network. */
static int apply_options(struct spec *spec, json_t *json, struct call *call, const struct vm *vm,
			 struct error *err)
{
	static const char *const replaced[] = {
		/* clang-format off */
		"append", "init", "workdir", "user", "command", "stdin", "tty", "allow_fork",
		"image", "image_id", "restart", "stop_signal", "stop_timeout_ms", "health_command",
		"health_interval_ms", "health_timeout_ms", "health_start_period_ms",
		"health_start_interval_ms", "health_retries",
		/* clang-format on */
	};
	for (size_t i = 0; i < ARRAY_SIZE(replaced); i++)
		if (param(call, replaced[i]))
			json_object_set(json, replaced[i], param(call, replaced[i]));

	if (param_flag(call, "no_health_check"))
		json_object_del(json, "health_command");

	if (!json_object_get(json, "env"))
		json_object_set_new(json, "env", json_array());
	if (!json_object_get(json, "labels"))
		json_object_set_new(json, "labels", json_object());
	json_array_extend(json_object_get(json, "env"), param(call, "env"));
	json_object_update(json_object_get(json, "labels"), param(call, "labels"));
	json_object_set_new(json, "family", json_string(vm->id));

	network_spec_inherit(json);
	if (network_spec_apply(json, call, err) < 0 || limit_spec_apply(json, call, err) < 0)
		return error_result(err);
	return spec_parse(spec, json, err);
}

static int make_spec(struct spec *spec, struct call *call, const struct vm *vm, struct error *err)
{
	uint64_t memory = roundup(param_number(call, "memory", DEFAULT_MEMORY), VM_MEMORY_ALIGN);
	auto_json json_t *json = json_pack(
		"{sI sI sI sb sb sb}", "cpus", (json_int_t)param_number(call, "cpus", 1), "memory",
		(json_int_t)memory, "disk_size", (json_int_t)0, "agent",
		!param_flag(call, "no_agent"), "own_kernel", param(call, "kernel") != NULL,
		"own_initrd", param(call, "initrd") != NULL);
	return apply_options(spec, json, call, vm, err);
}

static int boot(struct launch *launch, enum ram_mode mode, struct error *err)
{
	if (launch_spawn(launch, err) < 0 || launch_empty_ram(launch, mode, err) < 0)
		return error_result(err);
	return launch_boot(launch, err);
}

static int run_new(struct call *call, struct launch *launch, struct vm *vm, struct error *err)
{
	/* What can be refused quickly comes before the disk, which can take long. */
	auto_spec struct spec spec = { 0 };
	char cmdline[VM_MAX_CMDLINE];
	if (make_spec(&spec, call, vm, err) < 0 || boot_make_cmdline(&spec, cmdline, err) < 0 ||
	    host_check(call->daemon, &spec, err) < 0 ||
	    (param_flag(call, "require_reflink") && call_check_reflink(call, err) < 0) ||
	    network_connect(vm, &spec, err) < 0 || launch_init(launch, vm, &spec, false, err) < 0 ||
	    run_files_place(call, launch, err) < 0)
		return error_result(err);

	/* Ahead of launch_hand_over(), for agent_identity(). Nobody else sees the VM yet. */
	vm->spec = spec_share(&launch->spec);
	const char *kernel = param_text(call, "kernel");
	if (boot(launch, param_ram_mode(call, RAM_OWN), err) < 0)
		return error_wrap(err, "booting %s", kernel ? kernel : "the VM");
	if (run_files_copy_in(call, launch, err) < 0)
		return error_result(err);
	return launch_start_init(launch, err);
}

static int restore(struct call *call, struct launch *launch, struct vm *vm, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (snapshot_open(&snapshot, &call->daemon->store, param_text(call, "from"), err) < 0)
		return error_result(err);

	if (!snapshot.spec.agent && (param(call, "copies") || param(call, "health_command")))
		return error_set(err, EINVAL, "snapshot %s has no agent to copy or check with",
				 snapshot.name);
	if (param(call, "command") && (snapshot.spec.command || !snapshot.spec.agent))
		return error_set(
			err, EINVAL, "snapshot %s %s, so it takes no command", snapshot.name,
			snapshot.spec.agent ? "already has a main command" : "has no agent");

	auto_spec struct spec spec = { 0 };
	auto_json json_t *json = json_deep_copy(snapshot.spec.json);
	enum ram_mode mode = param_ram_mode(call, RAM_BORROWED);
	(void)snprintf(vm->snapshot, sizeof(vm->snapshot), "%s", snapshot.name);
	if (apply_options(&spec, json, call, vm, err) < 0 ||
	    host_check(call->daemon, &spec, err) < 0 || call_check_reflink(call, err) < 0 ||
	    network_connect(vm, &spec, err) < 0 || launch_init(launch, vm, &spec, false, err) < 0 ||
	    snapshot_restore(&snapshot, launch, mode, err) < 0)
		return error_result(err);

	vm->spec = spec_share(&spec);
	if (identity_resume(vm, spec.agent, &launch->run, launch->vmm, err) < 0)
		return launch_explain(launch, err);
	if (spec.agent)
		monitor_learn_working_set(vm, NULL, &launch->run, spec.memory, 0);
	return run_files_copy_in(call, launch, err);
}

static int run_restored(struct call *call, struct launch *launch, struct vm *vm, struct error *err)
{
	spare_begin_clone();
	int result = restore(call, launch, vm, err);
	spare_end_clone(launch->spec.has_network);
	return result;
}

static bool replay(struct call *call)
{
	auto_json json_t *made = call->key ? registry_describe(call->daemon, call->key) : NULL;
	call->result = json_incref(json_array_get(made, 0));
	return call->result;
}

/* A daemon that is told to stop does not wait for a pull. */
static int settle_params(struct call *call, struct error *err)
{
	struct image image;
	if (run_params_check(call, err) < 0 || run_files_check(call, err) < 0)
		return error_result(err);
	if (!param(call, "image"))
		return run_params_complete(call, NULL, err);

	call_release_exit_gate(call);
	if (pull_image(call, "missing", &image, err) < 0 || call_hold_exit_gate(call, err) < 0)
		return error_result(err);
	return run_params_complete(call, &image, err);
}

static int enter_stack(const struct call *call, struct vm *vm, struct error *err)
{
	struct member member = { .aliases = param(call, "aliases") };
	if (!param(call, "stack"))
		return 0;
	copy_text(member.stack, param_text(call, "stack"));
	copy_text(member.service, param_text(call, "service"));
	return stack_enter(vm, &member, err);
}

int method_run(struct call *call, struct error *err)
{
	if (replay(call))
		return 0;
	if (settle_params(call, err) < 0)
		return error_result(err);

	auto_acquired struct vm *vm = registry_reserve(call->daemon, param_text(call, "name"), err);
	if (!vm || enter_stack(call, vm, err) < 0)
		return error_result(err);
	vm->auto_remove = param_flag(call, "auto_remove");
	vm->key = call->key ? strdup(call->key) : NULL;

	auto_launch struct launch launch = NO_LAUNCH;
	if ((param(call, "from") ? run_restored : run_new)(call, &launch, vm, err) < 0)
		return error_result(err);

	int *stream = param_flag(call, "attach") ? &call->result_fd : NULL;
	if (param(call, "command") &&
	    launch_main_command(&launch, call->params, stream, &call->exit_status, err) < 0)
		return error_result(err);

	if (launch_record(&launch, err) < 0 ||
	    staging_commit(&launch.staging, call->daemon->store.vms, vm->id, err) < 0)
		return error_result(err);
	launch_hand_over(&launch);
	registry_list(&vm, 1);
	if (param(call, "volumes"))
		volumes_forget(vm);
	call->result = vm_describe(vm);
	return 0;
}

int run_again(struct vm *vm, int *exit_status, struct error *err)
{
	if (!vm->spec.json)
		return error_set(err, EBADMSG, "%s; it can only be removed", vm->run.error);

	auto_launch struct launch launch = NO_LAUNCH;
	auto_json json_t *options =
		json_pack("{sb sb}", "stdin", vm->spec.stdin_open, "tty", vm->spec.tty);
	vm_set_starting(vm, true);
	health_set(vm, &(struct health){ 0 });
	if (host_check(vm->daemon, &vm->spec, err) < 0 ||
	    launch_init(&launch, vm, &vm->spec, true, err) < 0)
		return error_result(err);

	if (boot(&launch, RAM_OWN, err) < 0 || launch_start_init(&launch, err) < 0 ||
	    launch_main_command(&launch, options, NULL, exit_status, err) < 0 ||
	    launch_record(&launch, err) < 0) {
		vm_remove_ram(launch.dir);
		network_disconnect(vm);
		return error_result(err);
	}
	launch_hand_over(&launch);
	return 0;
}

int method_start(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm)
		return error_result(err);
	if (vm->run.state == VM_PAUSED)
		return error_set(err, EBUSY, "cannot start %s: it is paused; use `vmctl resume`",
				 vm->name);

	if (hibernate_wake(vm, err) < 0)
		return error_result(err);

	if (!vm_is_live(vm))
		restart_cancel(vm);
	if (!vm_is_live(vm) && run_again(vm, &call->exit_status, err) < 0)
		return error_wrap(err, "cannot start %s", vm->name);
	call->result = vm_describe(vm);
	return 0;
}
