/* vm.update: changes to a live VM. */
#include "daemon/call.h"
#include "daemon/capture.h"

static int change_ram(struct call *call, struct vm *vm, enum ram_mode mode, struct error *err)
{
	auto_capture struct capture capture = NO_CAPTURE;
	struct phases phases = phases_start();

	if (call_check_reflink(call, err) < 0 ||
	    capture_init(&capture, vm, mode == RAM_OWN ? RAM_MAKE_OWN : RAM_FREEZE, -1, err) < 0)
		return error_result(err);
	return capture_run(&capture, NULL, &phases, err);
}

int method_update(struct call *call, struct error *err)
{
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || call_need_live(vm, "update", err) < 0)
		return error_result(err);

	enum ram_mode mode = param_ram_mode(call, vm->run.ram);
	if (mode != vm->run.ram && change_ram(call, vm, mode, err) < 0)
		return error_wrap(err, "cannot update %s", vm->name);
	call->result = vm_describe(vm);
	return 0;
}
