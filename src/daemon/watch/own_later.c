/* Decides when a VM that borrows only for now gets own RAM: see docs/memory.md. */
#include <sys/prctl.h>
#include <sys/stat.h>

#include "daemon/ops/own.h"
#include "daemon/watch/watchers.h"
#include "service/name_lock.h"

#define MIN_RETRY_NS (100 * NS_PER_MS)
#define FAILURE_RETRY_NS (60 * NS_PER_S)

static bool is_quiet(const struct vm *vm, uint64_t *quiet_at)
{
	char ram[VM_ID_SIZE + sizeof(FILE_RAM)];
	struct stat base = { 0 };

	(void)snprintf(ram, sizeof(ram), "%s/" FILE_RAM, vm->id);
	(void)fstatat(host.store.vms, ram, &base, 0);
	*quiet_at = owning_last_fork(base.st_ino) + host.own_after_ns;
	return *quiet_at <= now_ns();
}

/* The size of the VM's RAM if it is to become own, and otherwise 0. */
static uint64_t size_to_own(struct vm *vm)
{
	hold(&vm->lock);
	return vm_is_to_become_own(vm) ? vm->spec.memory : 0;
}

/* Own RAM can come to take its whole size in the store, and so can the copying. */
static int check_room(uint64_t size, struct error *err)
{
	return space_has_room(size) ? 0 : error_set(err, EAGAIN, "the store is short of room");
}

/* One copy is made at a time, which leaves the disk and the CPUs to guests and requests. */
static int make_own(struct vm *vm, uint64_t size, struct error *err)
{
	auto_name_lock struct name_lock turn = name_lock_take("own");
	auto_operation struct operation operation = { "vm.update" };
	__attribute__((cleanup(owning_drop))) struct owning owning = NEW_OWNING(vm);

	operation_begin_background(&operation);
	if (!is_quiet(vm, &(uint64_t){ 0 }))
		return error_set(err, EAGAIN, "its family has forked again");
	int result = check_room(size, err) ?: owning_prepare(&owning, err);
	name_lock_release(&turn);
	result = result ?: check_room(size, err) ?: owning_finish(&owning, err);
	return result < 0 ? operation_check(err) ?: result : 0;
}

static void run(struct vm *vm)
{
	struct error err;
	uint64_t due, size = size_to_own(vm);
	if (!size)
		return;

	prctl(PR_SET_NAME, "own-ram");
	if (is_quiet(vm, &due)) {
		if (make_own(vm, size, &err) == 0)
			return;
		bool has_yielded =
			err.code == EAGAIN || err.code == ECANCELED || err.code == ENOSPC;
		if (!has_yielded)
			vm_log(vm, "still borrows its RAM: %s", err.message);
		due = now_ns() +
		      MAX(host.own_after_ns, has_yielded ? MIN_RETRY_NS : FAILURE_RETRY_NS);
	}
	job_schedule(vm, JOB_OWN, due);
}

static void changed(struct vm *vm)
{
	if (vm_is_to_become_own(vm))
		job_schedule(vm, JOB_OWN, now_ns() + MAX(host.own_after_ns, MIN_RETRY_NS));
}

const struct watcher own_watcher = { run, changed };
