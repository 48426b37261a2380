/* Methods that make, list, remove and return to snapshots. */
#include <fcntl.h>
#include <string.h>

#include "daemon/api/call.h"
#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/limit_spec.h"
#include "daemon/ops/network_spec.h"
#include "daemon/ops/snapshot.h"
#include "daemon/vm/events.h"
#include "daemon/vm/network.h"
#include "daemon/watch/health.h"
#include "daemon/watch/restart.h"
#include "store/file_copy.h"

static int capture_snapshot(struct call *call, struct vm *vm, struct phases *phases,
			    uint64_t *pause_ns, struct error *err)
{
	const char *name = param_text(call, "name");
	const struct store *store = &call->daemon->store;
	auto_staging struct staging staging = NO_STAGING;
	auto_capture struct capture capture = NO_CAPTURE;

	if (staging_create(&staging, store, err) < 0 ||
	    capture_init(&capture, vm, RAM_KEEP, staging.dir, err) < 0 ||
	    capture_run(&capture, phases, err) < 0)
		return error_result(err);
	close_fd(&capture.vmm);

	auto_json json_t *origin = snapshot_origin(vm, call->key);
	auto_fd int state = file_duplicate(capture.state, staging.dir, FILE_STATE, err);
	if (state < 0 ||
	    (capture.ram.is_frozen
		     ? frozen_give(&capture.ram.frozen, store, staging.dir, RAM_BORROWED, err)
		     : frozen_make(staging.dir, false, err)) < 0 ||
	    snapshot_seal(staging.dir, origin, err) < 0 || snapshot_commit(&staging, name, err) < 0)
		return error_result(err);
	phase_end(phases, "sync");
	*pause_ns = capture.pause_ns;
	return 0;
}

struct listing {
	const struct store *store;
	json_t *entries; /* Pairs of a time and a description, oldest first. */
	const char *key;
};

static int add_to_listing(void *context, const char *name, struct error *err)
{
	struct listing *listing = context;
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;

	bool readable = snapshot_open(&snapshot, listing->store, name, err) == 0;
	if (!name_is_valid(name) || (!readable && err->code == ENOENT) ||
	    (listing->key && !snapshot_made_by(&snapshot, listing->key)))
		return 0;

	json_t *description = snapshot_describe(&snapshot);
	if (!readable)
		json_object_set_new(description, "error", json_printable(err->message));

	json_int_t created = json_integer_value(json_object_get(snapshot.record, "created_ns"));
	size_t at = json_array_size(listing->entries);
	while (at > 0 && json_integer_value(json_array_get(json_array_get(listing->entries, at - 1),
							   0)) > created)
		at--;
	json_array_insert_new(listing->entries, at, json_pack("[Io]", created, description));
	return 0;
}

/* Oldest first: those made with `key` if it is not NULL, or else all. */
static json_t *describe_snapshots(const struct store *store, const char *key, struct error *err)
{
	auto_json json_t *entries = json_array();
	struct listing listing = { store, entries, key };
	if (store_for_each(store->snapshots, add_to_listing, &listing, err) < 0)
		return NULL;

	json_t *descriptions = json_array();
	for (size_t i = 0; i < json_array_size(entries); i++)
		json_array_append(descriptions, json_array_get(json_array_get(entries, i), 1));
	return descriptions;
}

static int make_snapshot(struct call *call, struct phases *phases, uint64_t *pause_ns,
			 struct error *err)
{
	const struct store *store = &call->daemon->store;
	const char *name = param_text(call, "name");

	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_started(vm, "snapshot", err) < 0 ||
	    call_check_reflink(call, err) < 0 || snapshot_check_name(store, name, err) < 0)
		return error_result(err);
	if (capture_snapshot(call, vm, phases, pause_ns, err) < 0)
		return error_wrap(err, "cannot snapshot %s as %s", vm->name, name);
	events_add(vm, "snapshot", name);

	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (snapshot_open(&snapshot, store, name, err) < 0)
		return error_result(err);
	call->result = snapshot_describe(&snapshot);
	return 0;
}

int method_snapshot(struct call *call, struct error *err)
{
	struct phases phases = phases_start();
	uint64_t pause_ns = 0;

	auto_json json_t *made =
		call->key ? describe_snapshots(&call->daemon->store, call->key, err) : NULL;
	call->result = json_incref(json_array_get(made, 0));
	if (!call->result && make_snapshot(call, &phases, &pause_ns, err) < 0)
		return error_result(err);

	call_report_capture(call, "snapshot", &phases, pause_ns);
	return 0;
}

int method_snapshot_list(struct call *call, struct error *err)
{
	json_t *snapshots = describe_snapshots(&call->daemon->store, NULL, err);
	if (!snapshots)
		return error_result(err);
	call->result = json_pack("{so}", "snapshots", snapshots);
	return 0;
}

int method_snapshot_remove(struct call *call, struct error *err)
{
	const struct store *store = &call->daemon->store;
	const char *name = param_text(call, "name");

	if (store_remove(store, store->snapshots, name, err) < 0)
		return err->code == ENOENT ? error_set(err, ENOENT, "no such snapshot: %s", name)
					   : error_result(err);
	call->result = json_pack("{ss}", "name", name);
	return 0;
}

/* The snapshot's machine, with the VM's own labels, network, limits and leave to fork. */
static int rollback_spec(struct spec *spec, const struct snapshot *snapshot, const struct vm *vm,
			 struct error *err)
{
	auto_json json_t *json = json_copy(snapshot->spec.json);
	json_object_set(json, "labels", vm->spec.labels);
	json_object_set_new(json, "allow_fork", json_integer(vm->spec.allow_fork));
	json_object_set_new(json, "family",
			    json_string(vm->spec.family ? vm->spec.family : vm->id));
	network_spec_copy(json, vm->spec.json);
	limit_spec_copy(json, vm->spec.json);
	return spec_parse(spec, json, err);
}

/* The new VMM is complete before the old one is touched, so a failure loses nothing. */
static int roll_back(struct call *call, struct vm *vm, const struct snapshot *snapshot,
		     struct error *err)
{
	auto_spec struct spec spec = { 0 };
	auto_launch struct launch launch = NO_LAUNCH;
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0 || rollback_spec(&spec, snapshot, vm, err) < 0 ||
	    host_check(call->daemon, &spec, err) < 0 ||
	    launch_init(&launch, vm, &spec, false, err) < 0)
		return error_result(err);

	if (linkat(dir, FILE_LOG, launch.dir, FILE_LOG, 0) < 0 && errno != ENOENT)
		return error_errno(err, "keeping its log");
	if (snapshot_restore(snapshot, &launch, vm->run.ram, err) < 0)
		return error_result(err);
	launch.run.state = vm_is_paused_by_user(vm) ? VM_PAUSED : VM_RUNNING;
	if (launch_record(&launch, err) < 0)
		return error_result(err);

	vm_set_starting(vm, true);
	if (staging_replace(&launch.staging, call->daemon->store.vms, vm->id, err) < 0)
		return error_result(err);

	struct vm_run old = vm->run;
	network_stop_waiting(vm);
	restart_cancel(vm);
	health_set(vm, &(struct health){ 0 });
	launch_hand_over(&launch);
	jail_end(&old.vmm);
	events_add(vm, "rollback", snapshot->name);
	return vm->run.state == VM_PAUSED ? 0 : lifecycle_resume(vm, err);
}

int method_rollback(struct call *call, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm ||
	    snapshot_open(&snapshot, &call->daemon->store, param_text(call, "snapshot"), err) < 0 ||
	    call_check_reflink(call, err) < 0)
		return error_result(err);

	if (roll_back(call, vm, &snapshot, err) < 0) {
		if (vm_has_ended(vm))
			network_disconnect(vm);
		return error_wrap(err, "cannot roll back %s", vm->name);
	}
	call->result = vm_describe(vm);
	return 0;
}
