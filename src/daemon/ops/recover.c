#include "daemon/ops/recover.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/monitor.h"
#include "daemon/ram/frozen.h"
#include "daemon/vm/network.h"
#include "daemon/watch/restart.h"
#include "net/conntrack.h"
#include "net/firewall.h"
#include "net/pool.h"

#define STATUS_TIMEOUT_MS 500

static int open_dir(int parent, const char *name)
{
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* A VMM that has not been recorded needs no help: it exits when its daemon does. */
static int discard_staged(void *context, const char *name, struct error *err)
{
	struct daemon *daemon = context;
	struct vm vm = { .run = NEW_RUN };
	auto_fd int dir = open_dir(daemon->store.tmp, name);

	if (dir >= 0 && vm_load(&vm, dir, err) == 0) {
		jail_end(&vm.run.vmm);
	}
	vm_clear(&vm);

	if (store_remove(&daemon->store, daemon->store.tmp, name, err) < 0)
		daemon_log("cleaning up: %s", err->message);
	return 0;
}

/* The daemon may have died during an update, so the record decides whether there is a network. */
static int take_back_network(struct vm *vm, int vmm, struct error *err)
{
	auto_fd int tap = -1;
	if (vmm_get_tap(vmm, &tap, err) < 0)
		return error_result(err);
	if (tap >= 0 && vm->spec.has_network)
		return network_recover(vm, take_fd(&tap), err);
	return tap < 0 ? 0 : vmm_do(vmm, VMM_SET_TAP, NULL, err);
}

/* It is recorded as running ahead of its start, so its VMM may still be paused. */
static bool lacks_identity(const struct vm *vm)
{
	return vm->run.state == VM_RUNNING && vm->run.awaits_identity;
}

/* One that does not answer promptly is taken to be as its files say. */
static void ask_vmm(struct vm *vm, int dir)
{
	struct error err;
	struct vmm_reply reply;
	struct vm_run run = vm->run;
	auto_fd int vmm = vmm_connect(dir, &err);

	run.ram = faccessat(dir, FILE_LAYER_MAP, F_OK, 0) == 0 ? RAM_BORROWED : RAM_OWN;
	if (vmm >= 0 && vmm_send(vmm, &(struct vmm_call){ .request.op = VMM_STATUS }, &err) == 0 &&
	    wait_for(vmm, POLLIN, now_ns() + STATUS_TIMEOUT_MS * NS_PER_MS) == 0 &&
	    vmm_receive(vmm, &reply, &err) == 0) {
		if (take_back_network(vm, vmm, &err) < 0)
			vm_log(vm, "%s", err.message);
		run.state = reply.paused && !lacks_identity(vm) ? VM_PAUSED : VM_RUNNING;
		run.ram_address = reply.ram_address;
		run.ram = reply.ram_mode == RAM_OWN ? RAM_OWN : RAM_BORROWED;
	}
	vm_set_run(vm, &run);
}

/* It stays in the store, disk and all, until its owner removes it. */
static void mark_damaged(struct vm *vm, const struct error *cause)
{
	spec_free(&vm->spec);
	vm->run = NEW_RUN;
	vm->run.state = VM_FAILED;
	memcpy(vm->name, vm->id, sizeof(vm->id));
	(void)snprintf(vm->run.error, sizeof(vm->run.error), "it is damaged: %.200s",
		       cause->message);
	vm_log(vm, "%s", vm->run.error);
}

static bool lacks_network(const struct vm *vm)
{
	return vm->spec.has_network && !vm->network;
}

/* Until that has worked the guest may have a link, so the firewall must stay. */
static int take_back_network_late(struct vm *vm, struct error *err)
{
	auto_fd int vmm = vm_connect(vm, err);
	int result = vmm < 0 ? vmm : take_back_network(vm, vmm, err);

	if (result == 0 || result == -EHOSTDOWN)
		pool_await_adoption(false);
	network_resume(vm);
	return result;
}

/* What may take long: a VMM was slow to answer, or the daemon died while it was resuming a clone.
 */
static void *finish_recovery(void *argument)
{
	struct error err;
	auto_acquired struct vm *vm = argument;

	if (lacks_network(vm) && take_back_network_late(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
	if (lacks_identity(vm) && lifecycle_resume(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
	return NULL;
}

static int recover_vm(void *context, const char *name, struct error *err)
{
	struct daemon *daemon = context;
	auto_fd int dir = strlen(name) == VM_ID_SIZE - 1 ? open_dir(daemon->store.vms, name) : -1;
	if (dir < 0)
		return 0;

	auto_acquired struct vm *vm = calloc(1, sizeof(*vm));
	if (!vm)
		return error_errno(err, "reading VM %s", name);
	vm->references = 1;
	vm->acquired = true;
	bool damaged = vm_load(vm, dir, err) < 0;
	memcpy(vm->id, name, sizeof(vm->id));
	if (damaged)
		mark_damaged(vm, err);
	registry_adopt(daemon, vm);

	if (vm->commits_with[0] && faccessat(daemon->store.tmp, vm->commits_with, F_OK, 0) == 0)
		return monitor_remove(vm, err);
	if (faccessat(dir, FILE_DOOMED, F_OK, 0) == 0) {
		if (lifecycle_remove(vm, err) == 0)
			return 0;
		vm_log(vm, "%s", err->message);
	}

	if (!damaged)
		hibernate_recover(vm, dir);
	if (vm_is_live(vm) && vm->spec.has_network && process_has_exited(&vm->run.vmm))
		conntrack_forget_address(vm->address);
	if (vm_has_ended(vm))
		restart_schedule(vm);
	monitor_settle(vm);
	if (!vm_is_live(vm))
		return 0;
	ask_vmm(vm, dir);
	monitor_watch(vm);

	if (lacks_network(vm))
		pool_await_adoption(true);
	vm_set_starting(vm, lacks_identity(vm));
	if ((lacks_network(vm) || lacks_identity(vm)) &&
	    thread_start(finish_recovery, vm, err) == 0)
		vm = NULL;
	return 0;
}

static void for_each_vm(struct daemon *daemon, void (*visit)(struct vm *vm))
{
	struct error ignored; /* It has been removed since. */
	auto_json json_t *vms = registry_describe(daemon, NULL);

	for (size_t i = 0; i < json_array_size(vms); i++) {
		const char *id = json_string_value(json_object_get(json_array_get(vms, i), "id"));
		auto_vm struct vm *vm = registry_find(daemon, id, &ignored);
		if (vm)
			visit(vm);
	}
}

/* Nothing but this thread changes a hibernated VM yet. Its link went with the last daemon. */
static void reconnect_sleeper(struct vm *vm)
{
	struct error err;

	pthread_mutex_lock(&vm->daemon->lock);
	bool sleeps = vm->run.state == VM_HIBERNATED && !vm->network && vm->spec.has_network;
	pthread_mutex_unlock(&vm->daemon->lock);
	if (sleeps && network_recover(vm, -1, &err) < 0)
		vm_log(vm, "has no network: %s", err.message);
}

/* One that is busy, as with its identity, must not hold up the daemon's start. */
static void open_for_traffic(struct vm *vm)
{
	if (vm_try_acquire(vm)) {
		network_resume(vm);
		hibernate_await_traffic(vm);
		vm_release(&(struct vm *){ vm_ref(vm) });
	}
}

int recover_store(struct daemon *daemon, struct error *err)
{
	/* A guest that is waiting to fork must not do so until every VM is known, and tmp/ swept.
	 */
	pthread_rwlock_wrlock(&daemon->exit_gate);

	/* In this order: what is in tmp/ says which forks were never completed. */
	firewall_begin_recovery();
	if (store_for_each(daemon->store.vms, recover_vm, daemon, err) < 0 ||
	    store_for_each(daemon->store.tmp, discard_staged, daemon, err) < 0)
		return error_result(err);

	cgroup_sweep(daemon);

	/* After the running VMs, whose addresses must not be given away. */
	for_each_vm(daemon, reconnect_sleeper);
	if (firewall_end_recovery(err) < 0)
		daemon_log("%s", err->message);
	for_each_vm(daemon, open_for_traffic);
	pthread_rwlock_unlock(&daemon->exit_gate);
	return 0;
}
