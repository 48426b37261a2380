/*
 * What the daemon does about a store that fills: it pauses the VMs that write there, gives up a
 * reserve so that they can be removed, and resumes them when there is room. See docs/store.md.
 */
#include <fcntl.h>
#include <poll.h>

#include "daemon/host/vmm_client.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/vm/change.h"
#include "daemon/watch/watchers.h"

#define FILE_RESERVE "reserve"

/* The margin is both the size of the reserve, and the free space at which the store is full. */
#define MAX_MARGIN (64 * MIB)
#define MARGIN_SHARE 16
#define MARGINS_TO_RESUME 4

/* The daemon looks again before guests that write this fast could have filled the store. */
#define BYTES_PER_MS (2 * MIB)
#define MIN_INTERVAL_MS 50
#define MAX_INTERVAL_MS 1000

static bool store_is_full; /* Atomic. Only look() changes it. */

struct space {
	uint64_t available, margin;
};

static struct space measure(void)
{
	uint64_t total, available;
	store_space(&host.store, &total, &available);
	return (struct space){ available, MIN(total / MARGIN_SHARE, MAX_MARGIN) };
}

void space_release_reserve(void)
{
	/* XFS frees an unlinked file's blocks later, and a truncated one's at once. */
	int fd = openat(host.store.root, FILE_RESERVE, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0)
		close(fd);
}

/* A file system that cannot allocate ahead has no reserve. */
static void take_reserve(uint64_t size)
{
	auto_fd int fd = openat(host.store.root, FILE_RESERVE,
				O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	(void)fallocate(fd, 0, 0, (off_t)size);
}

static bool writes_to_store(const struct vm *vm)
{
	bool writes = vm->run.ram == RAM_OWN;
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		writes |= disk_is_writable(&vm->spec.disks[i]);
	return writes;
}

static bool is_full(void)
{
	return __atomic_load_n(&store_is_full, __ATOMIC_RELAXED);
}

static bool needs_change(struct vm *vm)
{
	hold(&vm->lock);
	return is_full() ? vm->steady == VM_RUNNING && writes_to_store(vm)
			 : vm->steady == VM_AWAITING_ROOM;
}

/* The state changes first: a VMM that is stalled in a write answers only once there is room. */
static int pause_for_room(struct vm *vm, struct error *err)
{
	vm_transition(vm, VM_AWAITING_ROOM);
	auto_fd int vmm = vm_connect(vm, err);
	return vmm < 0 ? vmm : vmm_do(vmm, VMM_PAUSE, NULL, err);
}

static void run(struct vm *found)
{
	struct error err;
	auto_operation struct operation operation = { 0 };
	operation_begin_background(&operation);
	auto_acquired struct vm *vm = lifecycle_acquire(found, &err);

	if (vm && needs_change(vm) &&
	    (vm->state == VM_AWAITING_ROOM ? lifecycle_resume : pause_for_room)(vm, &err) < 0)
		vm_log(vm, "%s", err.message);
}

const struct watcher space_watcher = { run };

/* Returns whether any VM is yet to be paused or resumed. */
static bool change_all(void)
{
	auto_vm_list struct vm_list all = registry_all();
	bool found = false;

	for (size_t i = 0; i < all.count; i++) {
		if (needs_change(all.vms[i])) {
			job_schedule(all.vms[i], JOB_SPACE, now_ns());
			found = true;
		}
	}
	return found;
}

/* Returns the milliseconds until it should be called again. */
static int look(bool has_reserve)
{
	static bool has_work = true;
	struct space space = measure();
	bool full = space.available < space.margin * (has_reserve ? 1 : MARGINS_TO_RESUME);

	if (full && has_reserve)
		space_release_reserve();
	if (!full && !has_reserve)
		take_reserve(space.margin);
	if (__atomic_exchange_n(&store_is_full, full, __ATOMIC_RELAXED) != full)
		daemon_log_fields(
			full ? "error" : "info",
			json_pack("{ss}", "message",
				  full ? "the store is full" : "the store has room again"));
	if (full || has_work)
		has_work = change_all() || full;
	return (int)MIN(MAX(space.available / BYTES_PER_MS, MIN_INTERVAL_MS), MAX_INTERVAL_MS);
}

static void *watch(void *unused)
{
	for (int interval = MIN_INTERVAL_MS;; interval = look(!is_full()))
		poll(NULL, 0, interval);
	return unused;
}

int space_watch(struct error *err)
{
	/* If the last daemon left VMs waiting for room, it had given up the reserve. */
	auto_vm_list struct vm_list all = registry_all();
	bool has_reserve = true;
	for (size_t i = 0; i < all.count; i++)
		has_reserve &= vm_steady_state(all.vms[i]) != VM_AWAITING_ROOM;

	if (has_reserve)
		take_reserve(measure().margin);
	look(has_reserve);
	return thread_start(watch, NULL, err);
}

int space_check(struct error *err)
{
	struct space space = measure();
	uint64_t needed = space.margin * MARGINS_TO_RESUME;

	if (!is_full() || space.available >= needed)
		return 0;
	return error_set(err, ENOSPC,
			 "the store is full; VMs go on when %ju MiB more is free, as by `vmctl rm`",
			 (uintmax_t)DIV_ROUND_UP(needed - space.available, MIB));
}

bool space_has_room(uint64_t size)
{
	struct space space = measure();
	return space.available >= size + space.margin * MARGINS_TO_RESUME;
}
