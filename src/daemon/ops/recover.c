/* At the daemon's start: takes over the store's VMs from the last daemon. */
#include <fcntl.h>
#include <poll.h>

#include "base/io.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/old_volumes.h"
#include "daemon/ops/ops.h"
#include "daemon/ram/frozen.h"
#include "daemon/vm/change.h"
#include "daemon/vm/job.h"
#include "daemon/vm/network.h"
#include "daemon/vm/record.h"
#include "net/conntrack.h"
#include "net/firewall.h"
#include "net/pool.h"
#include "net/private.h"
#include "service/allocated.h"

#define STATUS_TIMEOUT_MS 500

static int open_dir(int parent, const char *name)
{
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void discard(int parent, const char *name, struct vm *vm)
{
	struct error err;

	jail_end(&vm->run.vmm);
	if (store_remove(&host.store, parent, name, &err) < 0)
		daemon_log("cleaning up: %s", err.message);
}

/* A VMM that has not been recorded needs no help: it exits when its daemon does. */
static int discard_staged(void *unused, const char *name, struct error *err)
{
	auto_vm struct vm *vm = vm_new(NULL, NULL);
	auto_fd int dir = open_dir(host.store.tmp, name);

	(void)unused;
	if (dir >= 0)
		record_load(vm, dir, err);
	discard(host.store.tmp, name, vm);
	return 0;
}

/* It stays in the store, disk and all, until its owner removes it. */
static void mark_damaged(struct vm *vm, const struct error *cause)
{
	spec_free(&vm->spec);
	vm->run = NEW_RUN;
	vm->state = vm->steady = VM_FAILED;
	(void)snprintf(vm->run.error, sizeof(vm->run.error), "it is damaged: %.200s",
		       cause->message);
	vm_log(vm, "%s", vm->run.error);
}

/* Registers the VM, and leaves it acquired. */
static int load_vm(void *unused, const char *id, struct error *err)
{
	auto_fd int dir = strlen(id) == VM_ID_SIZE - 1 ? open_dir(host.store.vms, id) : -1;
	if (dir < 0)
		return 0;

	(void)unused;
	auto_vm struct vm *vm = vm_new(id, NULL);
	memcpy(vm->id, id, sizeof(vm->id));
	if (record_load(vm, dir, err) < 0)
		mark_damaged(vm, err);
	if (vm->commits_with[0] && faccessat(host.store.tmp, vm->commits_with, F_OK, 0) == 0) {
		discard(host.store.vms, id, vm);
		return 0;
	}

	/* If the record and the state file disagree, recovery starts from a live VM. */
	bool has_state = faccessat(dir, FILE_STATE, F_OK, 0) == 0;
	if (vm->spec.json && (has_state ? vm_has_ended(vm) : vm_is_hibernated(vm)))
		vm->state = vm->steady = VM_RUNNING;
	if (vm_is_live(vm) || has_state)
		vm->run.ram = faccessat(dir, FILE_LAYER_MAP, F_OK, 0) == 0 ? RAM_BORROWED : RAM_OWN;
	vm->becomes_own = faccessat(dir, FILE_BECOMES_OWN, F_OK, 0) == 0;

	/* A power cut can bring back a VM whose name has since been given to another. */
	int result = registry_add(vm, err);
	if (result == -EEXIST) {
		vm_log(vm, "goes by its id, because another VM has its name");
		vm_set_name(vm, vm->id);
		result = registry_add(vm, err);
	}
	return result;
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

/* A VMM that does not answer promptly is taken to be as its files say. */
static void ask_vmm(struct vm *vm, int dir)
{
	struct error err;
	struct vmm_reply reply;
	struct vm_run run = vm->run;
	enum vm_state state = vm->state;
	auto_fd int vmm = vmm_connect(dir, &err);

	if (vmm >= 0 && vmm_send(vmm, &(struct vmm_call){ .request.op = VMM_STATUS }, &err) == 0 &&
	    wait_for(vmm, POLLIN, now_ns() + STATUS_TIMEOUT_MS * NS_PER_MS) == 0 &&
	    vmm_receive(vmm, &reply, &err) == 0) {
		if (take_back_network(vm, vmm, &err) < 0)
			vm_log(vm, "%s", err.message);
		/* A guest that is due a greeting is recorded as running while still paused. */
		if (!reply.paused)
			state = VM_RUNNING;
		else if (state == VM_RUNNING && !run.greeting)
			state = VM_PAUSED;
		run.ram_address = reply.ram_address;
		run.ram = reply.ram_mode == RAM_OWN ? RAM_OWN : RAM_BORROWED;
	}
	vm_set_run(vm, run);
	vm_transition(vm, state);
}

static bool lacks_network(const struct vm *vm)
{
	return vm->spec.has_network && !vm->network;
}

/* Until this has worked the guest may have a link, so the firewall must stay. */
static void *take_back_network_late(void *argument)
{
	struct error err;
	auto_vm struct vm *found = argument;
	auto_operation struct operation operation = { 0 };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, &err);

	int result = vm || err.code == ENOENT ? 0 : error_result(&err);
	if (vm && vm_is_live(vm) && !vm->network) {
		auto_fd int vmm = vm_connect(vm, &err);
		result = vmm < 0 ? vmm : take_back_network(vm, vmm, &err);
		network_resume(vm);
	}
	if (result == 0 || result == -EHOSTDOWN)
		pool_await_adoption(false);
	if (result < 0)
		vm_log(found, "%s", err.message);
	return NULL;
}

static void recover_vm(struct vm *vm)
{
	struct error err;
	auto_fd int dir = vm_open_dir(vm, &err);

	/* An owner's connection went with the last daemon. */
	if ((vm->owner[0] || faccessat(dir, FILE_DOOMED, F_OK, 0) == 0) &&
	    lifecycle_remove(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
	hibernate_recover(vm, dir);
	if (vm_is_live(vm) && vm->spec.has_network && process_has_exited(&vm->run.vmm))
		conntrack_forget_address(vm->address);
	lifecycle_handle_exit(vm);
	if (!vm_is_live(vm))
		return;

	ask_vmm(vm, dir);
	/* The last daemon may have died while it was changing the RAM's mode. */
	if (vm->run.ram == RAM_OWN) {
		frozen_sweep(dir, 0, true);
		vm_set_becomes_own(vm, dir, false);
	}
	if (vm->state == VM_RUNNING && vm->run.greeting)
		job_schedule(vm, JOB_WAKE, now_ns());
	if (!lacks_network(vm))
		return;
	pool_await_adoption(true);
	struct vm *reference = vm_ref(vm);
	if (thread_start(take_back_network_late, reference, &err) < 0)
		vm_unref(&reference);
}

static void sweep_cgroups(const struct vm_list *all)
{
	auto_free uint64_t *kept = allocated(calloc(all->count + 1, sizeof(*kept)));

	for (size_t i = 0; i < all->count; i++)
		kept[i] = all->vms[i]->run.vmm.cgroup;
	cgroup_sweep(kept, all->count);
}

/* Every VM stays acquired until the end, so that no job changes one before all are known. */
int recover_store(struct error *err)
{
	/* In this order: what is in tmp/ says which forks were never completed. */
	if (promotion_recover(err) < 0 || tree_for_each(host.store.vms, load_vm, NULL, err) < 0 ||
	    tree_for_each(host.store.tmp, discard_staged, NULL, err) < 0)
		return error_result(err);

	auto_vm_list struct vm_list all = registry_all();
	old_volumes_migrate();
	sweep_cgroups(&all);
	firewall_begin_recovery();
	private_begin_recovery();
	for (size_t i = 0; i < all.count; i++)
		recover_vm(all.vms[i]);

	/* Last, so that a hibernated VM's new link does not take a live VM's address. */
	for (size_t i = 0; i < all.count; i++)
		if (vm_is_hibernated(all.vms[i]) && lacks_network(all.vms[i]) &&
		    network_recover(all.vms[i], -1, err) < 0)
			vm_log(all.vms[i], "has no network: %s", err->message);
	if (private_end_recovery(err) < 0)
		daemon_log("%s", err->message);
	if (firewall_end_recovery(err) < 0)
		daemon_log("%s", err->message);

	for (size_t i = 0; i < all.count; i++) {
		network_resume(all.vms[i]);
		jobs_notify(all.vms[i]);
		vm_release(&all.vms[i]);
	}
	return 0;
}
