#include "daemon/ops/hibernate.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/launch.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/vm/capacity.h"
#include "daemon/vm/change.h"
#include "daemon/vm/counters.h"
#include "daemon/vm/record.h"
#include "daemon/vm/volumes.h"
#include "store/file_copy.h"

#define FILE_STATE_IN_TRANSIT FILE_STATE ".moving"

/* Long enough for the guest to have served whatever woke it. */
#define LEARN_AFTER_MS 500

#define DRAIN_LIMIT_NS (2 * NS_PER_S)
#define QUIET_MS 50
/* A guest that takes longer than this to start a command loses the command. */
#define VISIT_LIMIT_NS (3 * NS_PER_S)

static int rename_state(int dir, const char *from, const char *to, struct error *err)
{
	if (renameat(dir, from, dir, to) < 0 || fsync(dir) < 0)
		return error_errno(err, "renaming its " FILE_STATE " file");
	return 0;
}

/* A frozen file that has another link may be what a relative is running from. */
static int release_cache(void *context, const char *name, struct error *err)
{
	(void)err;
	struct stat status;
	auto_fd int fd = openat(*(int *)context, name, O_RDONLY | O_CLOEXEC);

	if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 1)
		(void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return 0;
}

/* The VM is paused. Own RAM is where it belongs already, and a borrower's goes into a layer. */
static int save(struct vm *vm, int dir, int state, struct error *err)
{
	auto_capture struct capture capture = NO_CAPTURE;
	struct phases phases = phases_start();

	if (capture_init(&capture, vm, RAM_REST, -1, err) < 0 ||
	    capture_run(&capture, &phases, err) < 0 ||
	    file_patch(capture.state, state, 0, (uint64_t)lseek(capture.state, 0, SEEK_END), err) <
		    0)
		return error_result(err);
	capture_drop(&capture);

	/* With no VMM to ask, the layer map alone says that RAM is borrowed. */
	if (vm->run.ram == RAM_OWN)
		frozen_sweep(dir, 0, true);
	struct site site = vm_site(vm, dir);
	int result = folders_sync(&site, err) ?: store_sync_files(dir, err);
	phase_end(&phases, "sync");
	counters_add_phases("hibernate", &phases);
	return result;
}

/*
 * A client whose request has been acknowledged sends nothing more, and so would never wake the VM
 * for its answer. So a guest that had traffic lately gets no more, and a moment to finish.
 */
static int drain_traffic(const struct vm *vm, int vmm, struct error *err)
{
	struct vmm_reply reply;
	uint64_t deadline = now_ns() + DRAIN_LIMIT_NS;

	if (vmm_do(vmm, VMM_HOLD_TRAFFIC, &reply, err) < 0)
		return error_result(err);
	bool is_busy = reply.last_frame_at + DRAIN_LIMIT_NS > now_ns();

	while (is_busy && now_ns() < deadline) {
		uint64_t last_frame_at = reply.last_frame_at,
			 cpu_ns = process_cpu_ns(vm->run.vmm.pid);
		poll(NULL, 0, QUIET_MS);
		is_busy = process_cpu_ns(vm->run.vmm.pid) - cpu_ns > QUIET_MS * NS_PER_MS / 10;
		if (vmm_do(vmm, VMM_STATUS, &reply, err) < 0)
			return error_result(err);
		is_busy |= reply.last_frame_at != last_frame_at;
	}
	return 0;
}

static bool has_no_visitors(const struct vm *vm)
{
	return vm->visitors == 0;
}

static int pause_and_save(struct vm *vm, int vmm, int dir, const uint64_t *if_activity,
			  struct error *err)
{
	struct vmm_reply reply;
	auto_fd int state = file_create(dir, FILE_STATE_IN_TRANSIT, 0, err);
	if (state < 0)
		return state;

	struct wait wait = { cancel_fd, -1, now_ns() + VISIT_LIMIT_NS };
	if (vm_await(vm, has_no_visitors, wait, err) < 0)
		return error_result(err);
	bool may_be_serving = !if_activity && vm->steady == VM_RUNNING && !vm->run.greeting;
	if ((may_be_serving && drain_traffic(vm, vmm, err) < 0) ||
	    vmm_do(vmm, VMM_PAUSE, &reply, err) < 0)
		return error_result(err);
	if (if_activity && (reply.activity != *if_activity || reply.clients > 0))
		return error_set(err, EAGAIN, "it is no longer idle");
	if (save(vm, dir, state, err) < 0)
		return error_result(err);
	return rename_state(dir, FILE_STATE_IN_TRANSIT, FILE_STATE, err);
}

static void fall_asleep(struct vm *vm, int dir)
{
	struct error ignored;
	struct process vmm = vm_take_vmm(vm);

	jail_end(&vmm);
	(void)unlinkat(dir, FILE_CONTROL, 0);
	tree_for_each(dir, release_cache, &dir, &ignored);
	vm_transition(vm, vm->steady == VM_PAUSED ? VM_HIBERNATED_PAUSED : VM_HIBERNATED);
}

/* While the state file stands the guest must not run, so then the VM stays hibernated. */
static void undo(struct vm *vm, int vmm, int dir)
{
	struct error ignored;

	rename_state(dir, FILE_STATE, FILE_STATE_IN_TRANSIT, &ignored);
	if (faccessat(dir, FILE_STATE, F_OK, 0) == 0) {
		fall_asleep(vm, dir);
	} else {
		if (vm->steady == VM_RUNNING)
			vmm_do(vmm, VMM_RESUME, NULL, &ignored);
		vm_transition(vm, vm->steady);
	}
	(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
}

/*
 * Most of the writing is done while the guest can still answer. A fork, a restore and a rollback
 * leave the VM's entry in vms/ unsynced, and without that entry a power cut would lose it all.
 */
static int sync_ahead(int dir, struct error *err)
{
	if (fsync(host.store.vms) < 0)
		return error_errno(err, "syncing the store");
	return store_sync_files(dir, err);
}

int hibernate(struct vm *vm, const uint64_t *if_activity, struct error *err)
{
	if (!vm_is_live(vm))
		return 0;

	auto_fd int dir = vm_open_dir(vm, err);
	auto_fd int vmm = dir < 0 ? dir : vmm_connect(dir, err);
	if (vmm < 0 || (vm->recorded != vm->state && record_save(vm, vm->state, err) < 0) ||
	    sync_ahead(dir, err) < 0)
		return error_wrap(err, "cannot hibernate %s", vm->name);

	(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
	vm_transition(vm, VM_HIBERNATING);
	if (pause_and_save(vm, vmm, dir, if_activity, err) < 0) {
		undo(vm, vmm, dir);
		return error_wrap(err, "cannot hibernate %s", vm->name);
	}
	fall_asleep(vm, dir);
	return 0;
}

/* The RAM that the guest will want is read while its VMM sets itself up. */
static int give_ram(struct launch *launch, struct error *err)
{
	struct vm *vm = launch->vm;
	auto_frozen struct frozen frozen = NO_FROZEN;
	struct working_set set = vm_working_set(vm);

	if (vm->run.ram == RAM_OWN) {
		/* A fork that failed may have sealed it. */
		if (fchmodat(launch->dir, FILE_RAM, 0600, 0) < 0)
			return error_errno(err, "opening its " FILE_RAM " file");
		launch_prefetch(launch, &set);
		return launch_own_ram(launch, err);
	}
	if (frozen_open(&frozen, launch->dir, vm->spec.memory, err) < 0)
		return error_result(err);
	frozen_prefetch(&frozen, &set);
	return launch_borrow_ram(launch, &frozen, err);
}

static int load(struct launch *launch, struct error *err)
{
	auto_fd int state = openat(launch->dir, FILE_STATE, O_RDONLY | O_CLOEXEC);
	if (state < 0)
		return error_errno(err, "opening its " FILE_STATE " file");
	if (launch_spawn(launch, err) < 0 || give_ram(launch, err) < 0 ||
	    launch_restore(launch, state, err) < 0)
		return error_result(err);

	/* A clone that was hibernated before it ever ran has yet to take its identity. */
	launch->is_clone = false;
	if (!launch->spec.agent)
		launch->run.greeting = GREETING_NONE;
	else if (launch->vm->run.greeting != GREETING_CLONED)
		launch->run.greeting = GREETING_WOKEN;
	if (launch_record(launch, VM_RUNNING, err) < 0)
		return error_result(err);
	return process_has_exited(&launch->run.vmm)
		       ? error_set(err, EHOSTDOWN, "its VMM has exited")
		       : 0;
}

static int wake(struct vm *vm, struct error *err)
{
	auto_launch struct launch launch = NO_LAUNCH;
	struct phases phases = phases_start();

	if (capacity_check_wake(vm, err) < 0 ||
	    launch_init(&launch, vm, &vm->spec, true, err) < 0 || load(&launch, err) < 0 ||
	    rename_state(launch.dir, FILE_STATE, FILE_STATE_IN_TRANSIT, err) < 0) {
		(void)renameat2(launch.dir, FILE_STATE_IN_TRANSIT, launch.dir, FILE_STATE,
				RENAME_NOREPLACE);
		return error_result(err);
	}

	phase_end(&phases, "restore");
	launch_hand_over(&launch);
	int result = lifecycle_resume(vm, err);
	(void)unlinkat(launch.dir, FILE_STATE_IN_TRANSIT, 0);
	if (result < 0)
		return result;
	phase_end(&phases, "ready");
	counters_add_phases("wake", &phases);
	launch_learn_working_set(vm, NULL, &vm->run, LEARN_AFTER_MS);
	return 0;
}

int hibernate_wake(struct vm *vm, struct error *err)
{
	if (!vm_is_hibernated(vm))
		return vm->state == VM_RUNNING && vm->run.greeting ? lifecycle_resume(vm, err) : 0;

	vm_transition(vm, VM_WAKING);
	if (wake(vm, err) == 0)
		return 0;
	vm_transition(vm, vm->steady);
	return error_wrap(err, "cannot wake %s", vm->name);
}

void hibernate_recover(struct vm *vm, int dir)
{
	struct error ignored;

	if (vm_is_live(vm) && faccessat(dir, FILE_STATE, F_OK, 0) == 0) {
		vm_transition(vm, VM_HIBERNATING);
		fall_asleep(vm, dir);
	} else if (faccessat(dir, FILE_STATE_IN_TRANSIT, F_OK, 0) == 0) {
		auto_fd int vmm = vm->state == VM_RUNNING ? vmm_connect(dir, &ignored) : -1;
		if (vmm >= 0 && fsync(dir) == 0)
			vmm_do(vmm, VMM_RESUME, NULL, &ignored);
		(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
	}
}
