#include "daemon/ops/boot.h"

#include "daemon/host/boot_files.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "daemon/vm/network.h"

int boot_afresh(struct launch *launch, enum ram_mode mode, struct error *err)
{
	if (launch_spawn(launch, err) < 0 || launch_empty_ram(launch, mode, err) < 0)
		return error_result(err);
	return launch_boot(launch, err);
}

int op_boot(struct vm *vm, int *exit_status, struct error *err)
{
	if (lifecycle_need_whole(vm, err) < 0)
		return error_result(err);

	auto_launch struct launch launch = NO_LAUNCH;
	struct exec_options options = { .stdin_open = vm->spec.stdin_open,
					.tty = vm->spec.tty,
					.detach = true };
	vm_transition(vm, VM_STARTING);
	vm_reset_health(vm);
	if (host_check(&vm->spec, err) < 0 || launch_init(&launch, vm, &vm->spec, true, err) < 0)
		return error_result(err);

	if (boot_afresh(&launch, RAM_OWN, err) < 0 || launch_start_init(&launch, err) < 0 ||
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
