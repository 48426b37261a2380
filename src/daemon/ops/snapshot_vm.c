/* Takes a snapshot of a VM, and rolls a VM back to one. */
#include <fcntl.h>

#include "daemon/host/jail.h"
#include "daemon/host/spec_edit.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/snapshot.h"
#include "daemon/vm/change.h"
#include "daemon/vm/events.h"
#include "daemon/vm/log_view.h"
#include "daemon/vm/network.h"
#include "daemon/vm/volumes.h"
#include "store/file_copy.h"

static int copy_ended(const struct site *to, struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	struct site from = vm_site(vm, dir);

	if (dir < 0 || spec_copy_files(&vm->spec, dir, to->dir, err) < 0)
		return error_result(err);
	return folders_duplicate(&from, to, err);
}

static int capture_into(int dir, struct vm *vm, const struct spec *spec, struct phases *phases,
			struct error *err)
{
	struct site to = { spec->mounts, "", dir, -1 };
	if (vm_has_ended(vm))
		return copy_ended(&to, vm, err);

	auto_capture struct capture capture = NO_CAPTURE;
	if (capture_init(&capture, vm, RAM_KEEP, dir, err) < 0 ||
	    capture_add_folders(&capture, &to, err) < 0 || capture_run(&capture, phases, err) < 0)
		return error_result(err);
	phases->pause_ns = capture.pause_ns;

	auto_fd int state = file_duplicate(capture.state, dir, FILE_STATE, err);
	if (state < 0)
		return state;
	return capture.ram.is_frozen ? frozen_give(&capture.ram.frozen, dir, RAM_BORROWED, err)
				     : frozen_make(dir, false, err);
}

int op_snapshot(struct vm **acquired, const struct snapshot_options *options, struct phases *phases,
		struct error *err)
{
	auto_vm struct vm *vm = vm_ref(*acquired);
	auto_staging struct staging staging = NO_STAGING;
	auto_spec struct spec spec = { 0 };
	if (lifecycle_need_whole(vm, err) < 0 ||
	    spec_with_mounts(&spec, &vm->spec,
			     mounts_for_clone(vm->spec.mounts, (struct clone_mounts){ 0 }),
			     err) < 0 ||
	    host_check_reflink(options->require_reflink, err) < 0 ||
	    snapshot_check_name(options->name, err) < 0)
		return error_result(err);

	bool is_captured = staging_create(&staging, &host.store, err) == 0 &&
			   capture_into(staging.dir, vm, &spec, phases, err) == 0;
	auto_json json_t *origin = snapshot_origin(vm, &spec, options->key);
	if (vm_has_ended(vm))
		json_object_set(origin, "stopped", json_true());
	vm_release(acquired);
	if (!is_captured || snapshot_seal(staging.dir, origin, err) < 0 ||
	    snapshot_commit(&staging, options->name, err) < 0)
		return error_wrap(err, "cannot snapshot %s as %s", vm->name, options->name);
	phase_end(phases, "sync");
	events_add(vm, "snapshot", options->name, -1);
	return 0;
}

/* The snapshot's machine, with the VM's own labels, network, limits and right to fork. */
static int make_spec(struct spec *spec, const struct snapshot *snapshot, const struct vm *vm,
		     struct error *err)
{
	static const char *const own[] = { "network",	      "allow", "ports",	 "last_ports",
					   "idle_timeout_ms", "netns", "cgroup", LIMIT_SETTINGS };
	auto_json json_t *json = json_copy(snapshot->spec.json);
	auto_json json_t *none = json_array();

	json_object_set_new(
		json, "mounts",
		snapshot_mounts_for(snapshot, vm->member.stack, vm->spec.mounts ?: none));
	json_object_set(json, "labels", vm->spec.labels);
	json_object_set_new(json, "allow_fork", json_integer(vm->spec.allow_fork));
	json_object_set_new(json, "family", json_string(vm->spec.family ?: vm->id));
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		json_mirror(json, vm->spec.json, own[i]);
	return spec_parse(spec, json, err);
}

/* A named volume's disk would go with the VM's old files. A shared folder is only left behind. */
static int check_mounts(const struct vm *vm, const struct spec *spec, const char *snapshot,
			struct error *err)
{
	for_each_mount (mount, i, vm->spec.mounts) {
		bool is_volume = mount_volume(&mount, vm->member.stack).is_volume, is_kept = false;
		for_each_mount (other, j, spec->mounts)
			is_kept |= other.disk && strcmp(other.source, mount.source) == 0;
		if (mount.disk && is_volume && !is_kept)
			return error_set(
				err, EINVAL,
				"it would lose its named volumes, as snapshot %s has no %s",
				snapshot, mount.source);
		if (!mount.disk && (is_volume || (mount.home == HOME_HOST && !mount.read_only &&
						  !mount.overlay))) {
			error_format(err, 0,
				     "%s is as it was, and no longer shared: %s has what the "
				     "snapshot has at %s",
				     mount.source, vm->name, mount.path);
			operation_warn(err->message);
		}
	}
	return 0;
}

static int keep_log(int dir, const char *name, const struct launch *launch, struct error *err)
{
	if (linkat(dir, name, launch->dir, name, 0) < 0 && errno != ENOENT)
		return error_errno(err, "keeping its log");
	return 0;
}

/* The new VMM is complete before the old one is touched, so a failure loses nothing. */
static int roll_back(struct vm *vm, const struct snapshot *snapshot, struct error *err)
{
	enum vm_state state =
		vm->state == VM_PAUSED && !snapshot->is_stopped ? VM_PAUSED : VM_RUNNING;
	auto_spec struct spec spec = { 0 };
	auto_launch struct launch launch = NO_LAUNCH;
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0 || make_spec(&spec, snapshot, vm, err) < 0 || host_check(&spec, err) < 0)
		return error_result(err);

	struct exec_options main = { .stdin_open = spec.stdin_open,
				     .tty = spec.tty,
				     .detach = true };
	if (check_mounts(vm, &spec, snapshot->name, err) < 0 ||
	    launch_init(&launch, vm, &spec, false, err) < 0 ||
	    keep_log(dir, FILE_LOG, &launch, err) < 0 ||
	    keep_log(dir, FILE_LOG_TIMES, &launch, err) < 0 ||
	    snapshot_restore(snapshot, &launch, vm->run.ram, err) < 0 ||
	    (snapshot->is_stopped && launch_main_command(&launch, main, NULL, NULL, err) < 0) ||
	    launch_record(&launch, state, err) < 0)
		return error_result(err);

	vm_set_becomes_own(vm, launch.dir, vm->becomes_own);
	vm_transition(vm, VM_STARTING);
	if (staging_replace(&launch.staging, host.store.vms, vm->id, err) < 0)
		return error_result(err);

	struct process old = vm->run.vmm;
	launch_hand_over(&launch);
	jail_end(&old);
	vm_set_restarts(vm, (struct restarts){ 0 });
	vm_reset_health(vm);
	events_add(vm, "rollback", snapshot->name, -1);
	if (state == VM_RUNNING)
		return lifecycle_resume(vm, err);
	vm_transition(vm, state);
	return 0;
}

int op_rollback(struct vm *vm, const struct snapshot_options *options, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (snapshot_open(&snapshot, options->name, err) < 0 ||
	    host_check_reflink(options->require_reflink, err) < 0)
		return error_result(err);
	if (roll_back(vm, &snapshot, err) == 0)
		return 0;
	if (vm_has_ended(vm))
		network_disconnect(vm);
	return error_wrap(err, "cannot roll back %s", vm->name);
}
