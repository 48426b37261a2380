#include "daemon/recover.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "daemon/call.h"
#include "daemon/frozen.h"
#include "daemon/monitor.h"
#include "daemon/vmm_client.h"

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
		process_kill(&vm.run.vmm);
		process_reap(&vm.run.vmm);
	}
	spec_free(&vm.spec);
	free(vm.key);

	if (store_remove(&daemon->store, daemon->store.tmp, name, err) < 0)
		daemon_log("cleaning up: %s", err->message);
	return 0;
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
		run.state = reply.paused ? VM_PAUSED : VM_RUNNING;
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
	daemon_log("VM %s: %s", vm->id, vm->run.error);
}

/* The daemon died while it was resuming a clone. */
static void *finish_identity(void *argument)
{
	struct error err;
	auto_acquired struct vm *vm = argument;

	if (lifecycle_resume(vm, &err) < 0)
		daemon_log("VM %s: %s", vm->name, err.message);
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

	monitor_settle(vm);
	if (!vm_is_live(vm))
		return 0;
	ask_vmm(vm, dir);
	monitor_watch(vm);

	if (vm->run.state == VM_RUNNING && vm->run.awaits_identity) {
		vm_set_starting(vm, true);
		if (daemon_thread(finish_identity, vm, err) == 0)
			vm = NULL;
	}
	return 0;
}

int recover_store(struct daemon *daemon, struct error *err)
{
	/* In this order: what is in tmp/ says which forks were never completed. */
	if (store_for_each(daemon->store.vms, recover_vm, daemon, err) < 0)
		return error_result(err);
	return store_for_each(daemon->store.tmp, discard_staged, daemon, err);
}
