/* Makes a VM from an image, a root file system, a kernel or a snapshot. */
#include "daemon/host/boot_files.h"
#include "daemon/host/spec_edit.h"
#include "daemon/ops/boot.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/remount.h"
#include "daemon/ops/replace.h"
#include "daemon/ops/run_files.h"
#include "daemon/ops/run_mounts.h"
#include "daemon/ops/snapshot.h"
#include "daemon/vm/change.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/network.h"
#include "daemon/vm/registry.h"
#include "daemon/vm/stack.h"
#include "daemon/vm/volumes.h"
#include "net/admission.h"
#include "net/pasta.h"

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
	json_object_set_new(base, "mounts",
			    snapshot_mounts_for(snapshot, options->member.stack, NULL));
	copy_text(vm->snapshot, snapshot->name);
	if (spec_edit_clone(&vm->spec, base, options->settings, err) < 0 ||
	    (!options->from && boot_make_cmdline(&vm->spec, cmdline, err) < 0) ||
	    host_check(&vm->spec, err) < 0)
		return error_result(err);
	return options->from || options->require_reflink
		       ? host_check_reflink(options->require_reflink, err)
		       : 0;
}

/* What a run has besides its launch. */
struct run {
	const struct run_options *options;
	const struct snapshot *snapshot;
	struct run_mounts *mounts;
	const struct vm *replaced;
};

static int boot_new(struct launch *launch, const struct run *run, struct error *err)
{
	const struct run_options *options = run->options;

	launch->has_new_root = true;
	if (run_files_place(&options->files, launch, err) < 0 ||
	    run_mounts_place(run->mounts, launch, run->replaced, err) < 0)
		return error_result(err);
	if (boot_afresh(launch, options->ram ?: RAM_OWN, err) < 0)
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
	if (snapshot->is_stopped)
		return run_files_copy_in(&options->files, launch, err);

	if (remount_guest(launch, err) < 0 ||
	    identity_begin(launch->vm, GREETING_CLONED, launch->vmm, &stream, err) < 0 ||
	    identity_admit(launch->vmm, &stream, err) < 0 ||
	    identity_finish(launch->vmm, &stream, err) < 0)
		return launch_explain(launch, err);
	launch->run.greeting = GREETING_NONE;
	if (launch->spec.agent)
		launch_learn_working_set(launch->vm, NULL, &launch->run, 0);
	return run_files_copy_in(&options->files, launch, err);
}

/* The network comes first, so that a port which is taken is refused before a disk is made. */
static int start_guest(struct launch *launch, const struct run *run, struct error *err)
{
	const struct run_options *options = run->options;

	if (options->from && !run->snapshot->is_stopped)
		launch->source = spare_source(host.store.snapshots, options->from);
	if (launch_connect(launch, err) < 0 ||
	    (launch->source.base && options->ram != RAM_OWN &&
	     launch_prefault(launch, run->snapshot->dir, err) < 0))
		return error_result(err);
	if (launch->spec.has_network && !launch->spec.netns &&
	    (pasta_check(err) < 0 ||
	     admission_check(json_array_size(launch->spec.allow) > 0, err) < 0))
		operation_warn(err->message);
	return options->from ? restore(launch, run->snapshot, options, err)
			     : boot_new(launch, run, err);
}

static int find_replaced(struct replacement *replacement, const char *name, struct error *err)
{
	auto_vm struct vm *found = name ? registry_find(name, err) : NULL;
	if (found)
		replacement->old = lifecycle_acquire(found, err);
	return !name || replacement->old ? 0 : error_result(err);
}

/* A VM that is replaced goes only now that its successor runs. Its volumes are kept until the
 * commit. */
static int commit(struct launch *launch, const struct run_mounts *mounts, struct vm *replaced,
		  struct error *err)
{
	if (launch_record(launch, VM_RUNNING, err) < 0 || operation_check(err) < 0 ||
	    (replaced && lifecycle_remove(replaced, err) < 0) || run_mounts_commit(mounts, err) < 0)
		return error_result(err);
	return staging_commit(&launch->staging, host.store.vms, launch->vm->id, err);
}

struct vm *op_run(const struct run_options *options, int *stream, int *exit_status,
		  struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_replacement struct replacement replacement = { 0 };
	auto_run_mounts struct run_mounts mounts = NO_RUN_MOUNTS;
	struct remounts remounts = { 0 };
	auto_vm struct vm *made = vm_new(options->name, options->key);

	made->auto_remove = options->auto_remove;
	copy_text(made->owner, options->owner ?: "");
	if (make_spec(made, options, &snapshot, err) < 0 ||
	    find_replaced(&replacement, options->replaces, err) < 0 ||
	    (options->from ? remount_spec(&remounts, &made->spec, &options->files, err)
			   : run_mounts_begin(&mounts, options, replacement.old, err)) < 0 ||
	    replacement_begin(&replacement, &made->spec, err) < 0 ||
	    stack_add(made, &options->member, replacement.old, err) < 0)
		return NULL;

	auto_acquired struct vm *vm = take_ptr(made);
	auto_launch struct launch launch = NO_LAUNCH;
	bool has_command = json_object_get(options->settings, "command") || snapshot.is_stopped;
	if (launch_init(&launch, vm, &vm->spec, false, err) < 0)
		return NULL;
	launch.remounts = remounts;
	if (start_guest(&launch, &(struct run){ options, &snapshot, &mounts, replacement.old },
			err) < 0 ||
	    (has_command &&
	     launch_main_command(&launch, options->main_command, stream, exit_status, err) < 0) ||
	    commit(&launch, &mounts, replacement.old, err) < 0)
		return NULL;

	launch_hand_over(&launch);
	vm_transition(vm, VM_RUNNING);
	volumes_forget(vm);
	return take_ptr(vm);
}
