/* vm.fork, stack.fork and prewarm */
#include "daemon/api/call.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/snapshot.h"
#include "daemon/ops/spare.h"

static struct fork_options read_options(const struct call *call, json_t *settings)
{
	return (struct fork_options){
		.name = param_text(call, "name"),
		.count = param_number(call, "count", 0),
		.key = call->key,
		.settings = settings,
		.files = { call->peer, .mounts = param(call, "mounts") },
		.ram = param_ram_mode(call),
		.owner = param_text(call, "owner"),
		.shares_folders = param_flag(call, "share_volumes"),
		.paused = param_flag(call, "paused"),
		.require_reflink = param_flag(call, "require_reflink"),
	};
}

static enum ram_mode ram_of(struct vm *vm)
{
	hold(&vm->lock);
	return vm->run.ram;
}

/* Fills in what an earlier call with the same key made, and returns whether there is any. */
static bool replay(const struct call *call, struct fork_result *result)
{
	auto_vm_list struct vm_list made = registry_with_key(call->key);

	for (size_t i = 0; i < made.count; i++) {
		json_array_append_new(result->children, json_string(made.vms[i]->id));
		result->ram = result->parent_ram = ram_of(made.vms[0]);
	}
	return made.count > 0;
}

int method_fork(struct call *call, struct error *err)
{
	auto_json json_t *children = json_array(), *settings = call_settings(call, err);
	struct fork_options options = read_options(call, settings);
	struct fork_result result = { children, .phases = phases_start() };
	if (!settings)
		return error_result(err);
	if (options.paused && json_array_size(options.files.mounts))
		return error_set(err, EINVAL, "a child that is given mounts cannot start paused");

	if (replay(call, &result)) {
		/* The parent may have gone since. */
		auto_vm struct vm *parent = call_find(call, err);
		result.parent_ram = parent ? ram_of(parent) : result.ram;
	} else {
		auto_acquired struct vm *parent = call_acquire(call, err);
		if (!parent || op_fork(&parent, &options, &result, err) < 0)
			return error_result(err);
	}
	call->result =
		json_pack("{sO ss ss}", "children", children, "ram", ram_mode_name(result.ram),
			  "parent_ram", ram_mode_name(result.parent_ram));
	call_report_capture(call, "fork", &result.phases);
	return 0;
}

int method_stack_fork(struct call *call, struct error *err)
{
	auto_json json_t *children = json_array();
	struct fork_options options = read_options(call, NULL);
	struct fork_result result = { children, .phases = phases_start() };

	if (!replay(call, &result) &&
	    op_fork_stack(param_text(call, "stack"), &options, &result, err) < 0)
		return error_result(err);
	call->result = json_pack("{ss sO}", "stack", options.name, "children", children);
	call_report_capture(call, "stack_fork", &result.phases);
	return 0;
}

/* The VM is acquired only to read its spec, so that it can be forked meanwhile. */
static int find_source(const struct call *call, struct spec *spec, char id[VM_ID_SIZE],
		       struct error *err)
{
	auto_vm struct vm *found = registry_find(param_text(call, "source"), err);
	auto_acquired struct vm *vm = found ? lifecycle_acquire(found, err) : NULL;
	if (!vm || (param_number(call, "count", 1) > 0 &&
		    lifecycle_need_started(vm, vm->state, "prewarm", err) < 0))
		return error_result(err);
	*spec = spec_share(&vm->spec);
	memcpy(id, vm->id, VM_ID_SIZE);
	return 0;
}

/* A snapshot's name comes first, because it might also start a VM's id. */
int method_prewarm(struct call *call, struct error *err)
{
	const char *name = param_text(call, "source");
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_spec struct spec spec = { 0 };
	char id[VM_ID_SIZE];

	bool is_snapshot = snapshot_check_name(name, err) < 0;
	if (is_snapshot ? snapshot_open(&snapshot, name, err) < 0
			: find_source(call, &spec, id, err) < 0)
		return err->code == ENOENT
			       ? error_set(err, ENOENT, "no such VM or snapshot: %s", name)
			       : error_result(err);

	if (snapshot.is_stopped)
		return error_set(err, EBUSY, "cannot prewarm %s: it is of a stopped VM", name);

	uint32_t count = (uint32_t)param_number(call, "count", 1);
	int ready = is_snapshot ? spare_prewarm(snapshot.dir, ".", &snapshot.spec, count, err)
				: spare_prewarm(host.store.vms, id, &spec, count, err);
	if (ready < 0)
		return error_wrap(err, "cannot prewarm %s", name);
	call->result = json_pack("{si}", "ready", ready);
	return 0;
}
