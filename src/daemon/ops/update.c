/* Changes a VM's network, limits or mode of RAM, with effect at once. */
#include "daemon/host/cgroup.h"
#include "daemon/host/spec_edit.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "daemon/vm/job.h"
#include "daemon/vm/network.h"
#include "daemon/vm/record.h"

#define LINK_TIMEOUT_S 5

static int move_ram(struct vm *vm, const struct update_options *options, struct error *err)
{
	auto_capture struct capture capture = NO_CAPTURE;
	struct phases phases = phases_start();
	enum ram_goal goal = options->ram == RAM_OWN ? RAM_MAKE_OWN : RAM_FREEZE;

	if (host_check_reflink(options->require_reflink, err) < 0 || hibernate_wake(vm, err) < 0 ||
	    capture_init(&capture, vm, goal, -1, err) < 0)
		return error_result(err);
	return capture_run(&capture, &phases, err);
}

/* A VM keeps a mode that was asked for, so it no longer becomes own in the background. */
static int change_ram(struct vm *vm, const struct update_options *options, struct error *err)
{
	if (!options->ram)
		return 0;
	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0 || (options->ram != vm->run.ram && move_ram(vm, options, err) < 0))
		return error_result(err);
	vm_set_becomes_own(vm, dir, false);
	return 0;
}

static int set_tap(const struct vm *vm, int tap, struct error *err)
{
	if (!vm_is_live(vm))
		return 0;

	struct vmm_call call = { .request.op = VMM_SET_TAP };
	vmm_attach(&call, VMM_FD_TAP, tap);
	auto_fd int vmm = vm_connect(vm, err);
	return vmm < 0 ? vmm : vmm_call(vmm, &call, NULL, err);
}

/* Linux takes up to a second to use a link that has come up. An old agent cannot say when. */
static void await_link(const struct vm *vm)
{
	struct error ignored;
	if (vm->state != VM_RUNNING || !vm->spec.agent || vm->run.greeting)
		return;

	auto_frame struct frame request = frame_request(AGENT_AWAIT_LINK);
	auto_fd int vmm = vm_connect(vm, &ignored);
	auto_fd int stream = vmm < 0 ? vmm : agent_send(vmm, &request, &ignored);
	if (stream >= 0)
		agent_await(stream, LINK_TIMEOUT_S, NULL, &ignored);
}

/* A stopped VM has no network to change. */
static int change_network(struct vm *vm, struct spec *spec, struct error *err)
{
	if (vm->network && spec->has_network)
		return network_set_policy(vm, spec, err);
	if (vm_has_ended(vm) || (!vm->spec.has_network && !spec->has_network))
		return 0;

	/* A VMM that kept its tap would keep its link, and the default policy. */
	if (!spec->has_network) {
		if (set_tap(vm, -1, err) < 0)
			return error_result(err);
		network_disconnect(vm);
		return 0;
	}

	if (network_connect(vm, spec, &(struct link *){ NULL }, err) < 0 ||
	    network_publish(vm, err) < 0 || set_tap(vm, network_tap(vm), err) < 0) {
		network_disconnect(vm);
		return error_result(err);
	}
	await_link(vm);
	return 0;
}

static int change_spec(struct vm *vm, json_t *settings, struct error *err)
{
	auto_spec struct spec spec = { 0 };
	uint64_t cgroup = settings_have_limits(settings) ? vm->run.vmm.cgroup : 0;

	if (lifecycle_need_whole(vm, err) < 0 || spec_edit(&spec, vm->spec.json, settings, err) < 0)
		return error_result(err);
	if (cgroup_limit(cgroup, &spec, false, err) < 0 || change_network(vm, &spec, err) < 0) {
		cgroup_limit(cgroup, &vm->spec, false, &(struct error){ 0 });
		return error_result(err);
	}
	if (settings_have_limits(settings) && vm_is_live(vm) && !cgroup)
		operation_warn(
			"its VMM has no cgroup, so limits hold only once it next wakes or starts");

	vm_set_spec(vm, &spec);
	jobs_notify(vm);
	return record_save(vm, vm->state, err);
}

int op_update(struct vm *vm, const struct update_options *options, struct error *err)
{
	if (options->ram && lifecycle_need_started(vm, vm->state, "update", err) < 0)
		return error_result(err);
	if ((json_object_size(options->settings) && change_spec(vm, options->settings, err) < 0) ||
	    change_ram(vm, options, err) < 0)
		return error_wrap(err, "cannot update %s", vm->name);
	return 0;
}

int op_rename(struct vm *vm, const char *name, struct error *err)
{
	const char *former = vm->name;

	if (lifecycle_need_whole(vm, err) < 0 ||
	    registry_rename(&(struct renaming){ vm, name }, 1, err) < 0)
		return error_wrap(err, "cannot rename %s", former);
	if (record_save(vm, vm->state, err) < 0) {
		registry_rename(&(struct renaming){ vm, former }, 1, &(struct error){ 0 });
		return error_wrap(err, "cannot rename %s", former);
	}
	network_leave_stack(vm);
	return network_rejoin_stack(vm, err);
}
