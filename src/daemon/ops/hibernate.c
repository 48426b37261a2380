#include "daemon/ops/hibernate.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "daemon/api/call.h"
#include "daemon/api/metrics.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/launch.h"
#include "daemon/ops/monitor.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/capacity.h"
#include "daemon/vm/events.h"
#include "daemon/vm/network.h"
#include "store/file_copy.h"

#define FILE_STATE_IN_TRANSIT FILE_STATE ".moving"

/* Long enough for the guest to have served whatever woke it. */
#define LEARN_AFTER_MS 500
#define WAKE_RETRY_MS 1000

#define SETTLE_LIMIT_NS (2 * NS_PER_S)
#define SETTLED_MS 50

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
	int result = store_sync_files(dir, err);
	phase_end(&phases, "sync");
	metrics_count_phases("hibernate", &phases);
	return result;
}

/*
 * A client whose request has been acknowledged sends nothing more, and so would never wake the VM
 * for its answer. So a guest that had traffic lately gets no more, and a moment to finish.
 */
static int settle(const struct vm *vm, int vmm, struct error *err)
{
	struct vmm_reply reply;
	uint64_t deadline = now_ns() + SETTLE_LIMIT_NS;

	if (vmm_do(vmm, VMM_HOLD_TRAFFIC, &reply, err) < 0)
		return error_result(err);
	bool is_busy = reply.last_frame_at + SETTLE_LIMIT_NS > now_ns();

	while (is_busy && now_ns() < deadline) {
		uint64_t last_frame_at = reply.last_frame_at,
			 cpu_ns = process_cpu_ns(vm->run.vmm.pid);
		poll(NULL, 0, SETTLED_MS);
		is_busy = process_cpu_ns(vm->run.vmm.pid) - cpu_ns > SETTLED_MS * NS_PER_MS / 10;
		if (vmm_do(vmm, VMM_STATUS, &reply, err) < 0)
			return error_result(err);
		is_busy |= reply.last_frame_at != last_frame_at;
	}
	return 0;
}

static int pause_and_save(struct vm *vm, int vmm, int dir, const uint64_t *if_activity,
			  struct error *err)
{
	struct vmm_reply reply;
	auto_fd int state = file_create(dir, FILE_STATE_IN_TRANSIT, 0, err);
	if (state < 0)
		return state;

	vm_set_starting(vm, true);
	vm_await_visitors(vm);
	bool may_be_serving =
		!if_activity && vm->run.state == VM_RUNNING && !vm->run.awaits_identity;
	if ((may_be_serving && settle(vm, vmm, err) < 0) || vmm_do(vmm, VMM_PAUSE, &reply, err) < 0)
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
	struct vm_run run = vm->run;
	struct process vmm = run.vmm;

	run.was_paused = vm_is_paused_by_user(vm) || (run.state == VM_HIBERNATED && run.was_paused);
	run.state = VM_HIBERNATED;
	run.vmm = NO_PROCESS;
	vm_set_run(vm, &run);
	jail_end(&vmm);
	(void)unlinkat(dir, FILE_CONTROL, 0);
	store_for_each(dir, release_cache, &dir, &ignored);
}

/* While the state file stands the guest must not run, so then the VM stays hibernated. */
static void undo(struct vm *vm, int vmm, int dir)
{
	struct error ignored;

	rename_state(dir, FILE_STATE, FILE_STATE_IN_TRANSIT, &ignored);
	if (faccessat(dir, FILE_STATE, F_OK, 0) == 0)
		fall_asleep(vm, dir);
	else if (vm->run.state == VM_RUNNING)
		vmm_do(vmm, VMM_RESUME, NULL, &ignored);
	(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
}

int hibernate(struct vm *vm, const uint64_t *if_activity, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	auto_fd int vmm = dir < 0 ? dir : vmm_connect(dir, err);

	/* Most of the writing is done while the guest can still answer. */
	if (vmm < 0 || vm_save(vm, err) < 0 || store_sync_files(dir, err) < 0)
		return error_result(err);
	(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
	int result = pause_and_save(vm, vmm, dir, if_activity, err);
	if (result < 0)
		undo(vm, vmm, dir);
	else
		fall_asleep(vm, dir);
	vm_set_starting(vm, false);
	hibernate_await_traffic(vm);
	return result;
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
	const struct vm_run *asleep = &launch->vm->run;
	auto_fd int state = openat(launch->dir, FILE_STATE, O_RDONLY | O_CLOEXEC);
	if (state < 0)
		return error_errno(err, "opening its " FILE_STATE " file");
	if (launch_spawn(launch, err) < 0 || give_ram(launch, err) < 0 ||
	    launch_restore(launch, state, err) < 0)
		return error_result(err);

	/* No more are to be expected, as they are after a clone. */
	launch->is_clone = false;
	launch->run.state = VM_RUNNING;
	launch->run.awaits_identity = launch->spec.agent;
	launch->run.only_woke = !asleep->awaits_identity || asleep->only_woke;
	if (launch_record(launch, err) < 0)
		return error_result(err);
	return process_has_exited(&launch->run.vmm)
		       ? error_set(err, EHOSTDOWN, "its VMM has exited")
		       : 0;
}

int hibernate_wake(struct vm *vm, struct error *err)
{
	if (vm->run.state != VM_HIBERNATED)
		return 0;

	auto_launch struct launch launch = NO_LAUNCH;
	struct phases phases = phases_start();
	vm_set_starting(vm, true);
	if (capacity_check_wake(vm, err) < 0 ||
	    launch_init(&launch, vm, &vm->spec, true, err) < 0 || load(&launch, err) < 0 ||
	    rename_state(launch.dir, FILE_STATE, FILE_STATE_IN_TRANSIT, err) < 0) {
		(void)renameat2(launch.dir, FILE_STATE_IN_TRANSIT, launch.dir, FILE_STATE,
				RENAME_NOREPLACE);
		return error_wrap(err, "cannot wake %s", vm->name);
	}

	phase_end(&phases, "restore");
	network_stop_waiting(vm);
	launch_hand_over(&launch);
	int result = lifecycle_resume(vm, err);
	(void)unlinkat(launch.dir, FILE_STATE_IN_TRANSIT, 0);
	if (result < 0)
		return error_wrap(err, "cannot wake %s", vm->name);
	phase_end(&phases, "ready");
	metrics_count_phases("wake", &phases);
	events_note_state(vm);
	monitor_learn_working_set(vm, NULL, &vm->run, vm->spec.memory, LEARN_AFTER_MS);
	return 0;
}

/* A failure costs the packets that were waiting, and the next one tries again. */
static void *wake_for_packet(void *argument)
{
	struct error err;
	auto_acquired struct vm *vm = argument;
	pthread_rwlock_t *exit_gate = &vm->daemon->exit_gate;

	pthread_rwlock_rdlock(exit_gate);
	if (call_acquire_found(&vm, &err) == 0 && hibernate_wake(vm, &err) < 0) {
		daemon_log("%s", err.message);
		poll(NULL, 0, WAKE_RETRY_MS);
		if (vm->run.state == VM_HIBERNATED)
			network_drop_packets(vm);
		hibernate_await_traffic(vm);
	}
	pthread_rwlock_unlock(exit_gate);
	return NULL;
}

void hibernate_await_traffic(struct vm *vm)
{
	struct error err;
	if (vm->run.state != VM_HIBERNATED)
		return;

	spare_expect(vm);
	if (!vm->run.was_paused && network_await_packet(vm, wake_for_packet, &err) < 0)
		vm_log(vm, "will not wake for a packet: %s", err.message);
}

void hibernate_recover(struct vm *vm, int dir)
{
	struct error err;
	struct vm_run run = vm->run;

	if (faccessat(dir, FILE_STATE, F_OK, 0) == 0) {
		run.ram = faccessat(dir, FILE_LAYER_MAP, F_OK, 0) == 0 ? RAM_BORROWED : RAM_OWN;
		vm_set_run(vm, &run);
		fall_asleep(vm, dir);
		return;
	}

	/* It was woken, and the host went down before its record said so. */
	if (run.state == VM_HIBERNATED) {
		run.state = VM_RUNNING;
		vm_set_run(vm, &run);
	}
	if (faccessat(dir, FILE_STATE_IN_TRANSIT, F_OK, 0) == 0) {
		auto_fd int vmm = run.state == VM_RUNNING ? vmm_connect(dir, &err) : -1;
		if (vmm >= 0 && fsync(dir) == 0)
			vmm_do(vmm, VMM_RESUME, NULL, &err);
		(void)unlinkat(dir, FILE_STATE_IN_TRANSIT, 0);
	}
}
