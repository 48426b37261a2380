/* Wakes a hibernated VM for a packet, and keeps a spare VMM ready for that. */
#include <poll.h>

#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/network.h"
#include "daemon/watch/watchers.h"

#define RETRY_MS 1000

/* A failure costs the packets that were waiting, and the next one tries again. */
static bool try_to_wake(struct vm *found)
{
	struct error err;
	auto_operation struct operation operation = { "vm.wake" };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, &err);

	if (!vm || vm->state == VM_HIBERNATED_PAUSED || hibernate_wake(vm, &err) == 0)
		return true;
	daemon_log("%s", err.message);
	if (vm_is_hibernated(vm))
		network_drop_packets(vm);
	return false;
}

static void run(struct vm *vm)
{
	if (!try_to_wake(vm))
		poll(NULL, 0, RETRY_MS);
}

static void changed(struct vm *vm)
{
	struct error err;

	if (!vm_is_hibernated(vm))
		return;
	if (vm_state_is_passing(vm->state)) {
		network_stop_waiting(vm);
		return;
	}
	spare_expect(vm, false);
	if (vm->state == VM_HIBERNATED && network_await_packet(vm, &err) < 0)
		vm_log(vm, "will not wake for a packet: %s", err.message);
}

const struct watcher wake_watcher = { run, changed };
