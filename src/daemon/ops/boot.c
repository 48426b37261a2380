/* Starts a VM from an image, a root file system, a kernel, a snapshot or its own disk. */
#include "daemon/host/boot_files.h"
#include "daemon/host/spec_edit.h"
#include "daemon/ops/run_files.h"
#include "daemon/ops/snapshot.h"
#include "daemon/vm/change.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/network.h"
#include "daemon/vm/registry.h"
#include "daemon/vm/stack.h"
#include "daemon/vm/volumes.h"
#include "net/admission.h"

static int check_restore(const struct snapshot *snapshot, const struct run_options *options,
			 struct error *err)
{
	const struct spec *spec = &snapshot->spec;

	if (!spec->agent && (options->files.copies ||
			     json_is_array(json_object_get(options->settings, "health_command"))))
		return error_set(err, EINVAL, "snapshot %s has no agent to copy or check with",
				 snapshot->name);
	if (json_object_get(options->settings, "command") && (spec->command || !spec->agent))
		return error_set(err, EINVAL, "snapshot %s %s, so it takes no command",
				 snapshot->name,
				 spec->agent ? "already has a main command" : "has no agent");
	return 0;
}

/* Gives a VM that is not yet registered its spec. Opens the snapshot, if it is made from one. */
static int make_spec(struct vm *vm, const struct run_options *options, struct snapshot *snapshot,
		     struct error *err)
{
	char cmdline[VM_MAX_CMDLINE];
	if (options->from && (snapshot_open(snapshot, options->from, err) < 0 ||
			      check_restore(snapshot, options, err) < 0))
		return error_result(err);

	auto_json json_t *base = json_copy(snapshot->spec.json) ?: json_object();
	json_object_set_new(base, "family", json_string(vm->id));
	copy_text(vm->snapshot, snapshot->name);
	if (spec_edit_clone(&vm->spec, base, options->settings, err) < 0 ||
	    (!options->from && boot_make_cmdline(&vm->spec, cmdline, err) < 0) ||
	    host_check(&vm->spec, err) < 0)
		return error_result(err);
	return options->from || options->require_reflink
		       ? host_check_reflink(options->require_reflink, err)
		       : 0;
}

static int boot(struct launch *launch, enum ram_mode mode, struct error *err)
{
	if (launch_spawn(launch, err) < 0 || launch_empty_ram(launch, mode, err) < 0)
		return error_result(err);
	return launch_boot(launch, err);
}

static int boot_new(struct launch *launch, const struct run_options *options, struct error *err)
{
	if (run_files_place(&options->files, launch, err) < 0)
		return error_result(err);
	if (boot(launch, options->ram ?: RAM_OWN, err) < 0)
		return error_wrap(err, "booting %s", options->files.kernel ?: "the VM");
	if (run_files_copy_in(&options->files, launch, err) < 0)
		return error_result(err);
	return launch_start_init(launch, err);
}

static int restore(struct launch *launch, const struct snapshot *snapshot,
		   const struct run_options *options, struct error *err)
{
	auto_fd int stream = -1;
	if (snapshot_restore(snapshot, launch, options->ram ?: RAM_BORROWED, err) < 0)
		return error_result(err);

	if (identity_begin(launch->vm, GREETING_CLONED, launch->vmm, &stream, err) < 0 ||
	    identity_admit(launch->vmm, &stream, err) < 0 ||
	    identity_finish(launch->vmm, &stream, err) < 0)
		return launch_explain(launch, err);
	launch->run.greeting = GREETING_NONE;
	if (launch->spec.agent)
		launch_learn_working_set(launch->vm, NULL, &launch->run, 0);
	return run_files_copy_in(&options->files, launch, err);
}

/* The network comes first, so that a port which is taken is refused before a disk is made. */
static int start_guest(struct launch *launch, const struct snapshot *snapshot,
		       const struct run_options *options, struct error *err)
{
	if (options->from)
		launch->source = spare_source(host.store.snapshots, options->from);
	if (launch_connect(launch, err) < 0)
		return error_result(err);
	if (launch->spec.has_network &&
	    admission_check(json_array_size(launch->spec.allow) > 0, err) < 0)
		operation_warn(err->message);
	return options->from ? restore(launch, snapshot, options, err)
			     : boot_new(launch, options, err);
}

struct vm *op_run(const struct run_options *options, int *stream, int *exit_status,
		  struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_vm struct vm *made = vm_new(options->name, options->key);
	made->auto_remove = options->auto_remove;
	if (make_spec(made, options, &snapshot, err) < 0 ||
	    stack_add(made, &options->member, err) < 0)
		return NULL;

	auto_acquired struct vm *vm = take_ptr(made);
	auto_launch struct launch launch = NO_LAUNCH;
	if (launch_init(&launch, vm, &vm->spec, false, err) < 0 ||
	    start_guest(&launch, &snapshot, options, err) < 0 ||
	    (json_object_get(options->settings, "command") &&
	     launch_main_command(&launch, options->main_command, stream, exit_status, err) < 0) ||
	    launch_record(&launch, VM_RUNNING, err) < 0 || operation_check(err) < 0 ||
	    staging_commit(&launch.staging, host.store.vms, vm->id, err) < 0)
		return NULL;

	launch_hand_over(&launch);
	vm_transition(vm, VM_RUNNING);
	if (options->files.volumes)
		volumes_forget(vm);
	return take_ptr(vm);
}

int op_boot(struct vm *vm, int *exit_status, struct error *err)
{
	if (!vm->spec.json)
		return error_set(err, EBADMSG, "%s; it can only be removed", vm->run.error);

	auto_launch struct launch launch = NO_LAUNCH;
	struct exec_options options = { .stdin_open = vm->spec.stdin_open,
					.tty = vm->spec.tty,
					.detach = true };
	vm_transition(vm, VM_STARTING);
	vm_reset_health(vm);
	if (host_check(&vm->spec, err) < 0 || launch_init(&launch, vm, &vm->spec, true, err) < 0)
		return error_result(err);

	if (boot(&launch, RAM_OWN, err) < 0 || launch_start_init(&launch, err) < 0 ||
	    launch_main_command(&launch, options, NULL, exit_status, err) < 0 ||
	    launch_record(&launch, VM_RUNNING, err) < 0) {
		vm_remove_ram(launch.dir);
		network_disconnect(vm);
		return error_result(err);
	}
	launch_hand_over(&launch);
	vm_transition(vm, VM_RUNNING);
	return 0;
}
