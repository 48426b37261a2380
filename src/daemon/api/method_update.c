/* vm.update: changes to a VM that take effect at once. */
#include "daemon/api/call.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/limit_spec.h"
#include "daemon/ops/network_spec.h"
#include "daemon/vm/network.h"
#include "daemon/watch/idle.h"

static int change_ram(struct call *call, struct vm *vm, struct error *err)
{
	auto_capture struct capture capture = NO_CAPTURE;
	struct phases phases = phases_start();
	enum ram_mode mode = param_ram_mode(call, vm->run.ram);

	if (mode == vm->run.ram)
		return 0;
	if (call_check_reflink(call, err) < 0 || hibernate_wake(vm, err) < 0 ||
	    capture_init(&capture, vm, mode == RAM_OWN ? RAM_MAKE_OWN : RAM_FREEZE, -1, err) < 0)
		return error_result(err);
	return capture_run(&capture, &phases, err);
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

	if (network_connect(vm, spec, err) < 0 || network_publish(vm, err) < 0 ||
	    set_tap(vm, network_tap(vm), err) < 0) {
		network_disconnect(vm);
		return error_result(err);
	}
	hibernate_await_traffic(vm);
	return 0;
}

static int change_limits(const struct call *call, const struct vm *vm, const struct spec *spec,
			 struct error *err)
{
	return limit_spec_is_given(call) ? cgroup_limit(vm->run.vmm.cgroup, spec, false, err) : 0;
}

static int change_spec(struct call *call, struct vm *vm, struct error *err)
{
	auto_spec struct spec spec = { 0 };
	auto_json json_t *json = json_copy(vm->spec.json);
	if (!json)
		return error_set(err, EBADMSG, "%s; it can only be removed", vm->run.error);
	if (network_spec_apply(json, call, err) < 0 || limit_spec_apply(json, call, err) < 0 ||
	    spec_parse(&spec, json, err) < 0)
		return error_result(err);
	if (change_limits(call, vm, &spec, err) < 0 || change_network(vm, &spec, err) < 0) {
		change_limits(call, vm, &vm->spec, &(struct error){ 0 });
		return error_result(err);
	}
	if (limit_spec_is_given(call) && vm_is_live(vm) && !vm->run.vmm.cgroup)
		call_warn(
			call,
			"its VMM has no cgroup, so limits hold only once it next wakes or starts");

	vm_swap_spec(vm, &spec);
	if (vm_is_live(vm))
		idle_watch(vm);
	return vm_save(vm, err);
}

int method_update(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || (param(call, "ram") && call_need_started(vm, "update", err) < 0))
		return error_result(err);
	bool changes_spec = param(call, "network") || param(call, "allow") ||
			    param(call, "idle_timeout_ms") || limit_spec_is_given(call);
	if ((changes_spec && change_spec(call, vm, err) < 0) || change_ram(call, vm, err) < 0)
		return error_wrap(err, "cannot update %s", vm->name);
	call->result = vm_describe(vm);
	return 0;
}
