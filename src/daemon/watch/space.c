#include "daemon/watch/space.h"

#include <fcntl.h>
#include <poll.h>

#include "daemon/api/call.h"
#include "daemon/host/vmm_client.h"

#define FILE_RESERVE "reserve"

/* The margin is both the size of the reserve, and the free space at which the store is full. */
#define MAX_MARGIN (64 * MIB)
#define MARGIN_SHARE 16
#define MARGINS_TO_RESUME 4

/* It looks again before guests that write this fast could have filled the store. */
#define BYTES_PER_MS (2 * MIB)
#define MIN_INTERVAL_MS 50
#define MAX_INTERVAL_MS 1000

struct space {
	uint64_t available, margin;
};

static struct space measure(const struct store *store)
{
	uint64_t total, available;
	store_space(store, &total, &available);
	return (struct space){ available, MIN(total / MARGIN_SHARE, MAX_MARGIN) };
}

void space_release_reserve(const struct store *store)
{
	/* XFS frees an unlinked file's blocks later, and a truncated one's at once. */
	int fd = openat(store->root, FILE_RESERVE, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0)
		close(fd);
}

/* A file system that cannot allocate ahead has no reserve. */
static void take_reserve(const struct store *store, uint64_t size)
{
	auto_fd int fd = openat(store->root, FILE_RESERVE,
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

/* Under the lock. */
static bool needs_change(const struct vm *vm)
{
	if (vm->daemon->store_is_full)
		return vm->run.state == VM_RUNNING && writes_to_store(vm);
	return vm_awaits_room(vm);
}

/* It is recorded first: a VMM that is stalled in a write answers only once there is room. */
static int pause_for_room(struct vm *vm, struct error *err)
{
	struct vm_run run = vm->run;
	run.state = VM_PAUSED;
	run.awaits_room = true;
	vm_set_run(vm, &run);
	if (vm_save(vm, err) < 0)
		vm_log(vm, "%s", err->message);

	auto_fd int vmm = vm_connect(vm, err);
	return vmm < 0 ? vmm : vmm_do(vmm, VMM_PAUSE, NULL, err);
}

static void *change(void *argument)
{
	auto_vm struct vm *vm = argument;
	struct daemon *daemon = vm->daemon;
	struct error err;

	pthread_rwlock_rdlock(&daemon->exit_gate);
	if (vm_try_acquire(vm)) {
		pthread_mutex_lock(&daemon->lock);
		bool is_due = needs_change(vm);
		pthread_mutex_unlock(&daemon->lock);

		if (is_due &&
		    (vm_awaits_room(vm) ? lifecycle_resume : pause_for_room)(vm, &err) < 0)
			vm_log(vm, "%s", err.message);
		vm_release(&(struct vm *){ vm_ref(vm) });
	}
	pthread_rwlock_unlock(&daemon->exit_gate);
	return NULL;
}

/* A VM that is busy has its turn at the next look. */
static void change_all(struct daemon *daemon, bool is_full)
{
	struct error ignored;
	struct vm *vm;

	pthread_mutex_lock(&daemon->lock);
	daemon->store_is_full = is_full;
	TAILQ_FOREACH (vm, &daemon->vms, link)
		if (vm->listed && !vm->acquired && needs_change(vm) &&
		    thread_start(change, vm, &ignored) == 0)
			vm->references++;
	pthread_mutex_unlock(&daemon->lock);
}

/* Only one thread looks. Returns the milliseconds until it should again. */
static int look(struct daemon *daemon, bool has_reserve)
{
	struct space space = measure(&daemon->store);
	bool is_full = space.available < space.margin * (has_reserve ? 1 : MARGINS_TO_RESUME);

	if (is_full && has_reserve)
		space_release_reserve(&daemon->store);
	if (!is_full && !has_reserve)
		take_reserve(&daemon->store, space.margin);
	if (is_full != daemon->store_is_full)
		daemon_log_fields(
			is_full ? "error" : "info",
			json_pack("{ss}", "message",
				  is_full ? "the store is full" : "the store has room again"));
	change_all(daemon, is_full);
	return (int)MIN(MAX(space.available / BYTES_PER_MS, MIN_INTERVAL_MS), MAX_INTERVAL_MS);
}

static void *watch(void *argument)
{
	struct daemon *daemon = argument;

	for (int interval = MIN_INTERVAL_MS;; interval = look(daemon, !daemon->store_is_full))
		poll(NULL, 0, interval);
	return NULL;
}

/* Whether the last daemon left it so. */
static bool was_full(struct daemon *daemon)
{
	bool found = false;
	struct vm *vm;

	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link)
		found |= vm_awaits_room(vm);
	pthread_mutex_unlock(&daemon->lock);
	return found;
}

int space_watch(struct daemon *daemon, struct error *err)
{
	bool has_reserve = !was_full(daemon);

	if (has_reserve)
		take_reserve(&daemon->store, measure(&daemon->store).margin);
	look(daemon, has_reserve);
	return thread_start(watch, daemon, err);
}

int space_check(struct daemon *daemon, struct error *err)
{
	pthread_mutex_lock(&daemon->lock);
	bool is_full = daemon->store_is_full;
	pthread_mutex_unlock(&daemon->lock);
	if (!is_full)
		return 0;

	struct space space = measure(&daemon->store);
	uint64_t needed = space.margin * MARGINS_TO_RESUME;
	if (space.available >= needed)
		return 0;
	return error_set(err, ENOSPC,
			 "the store is full; VMs go on when %ju MiB more is free, as by `vmctl rm`",
			 (uintmax_t)DIV_ROUND_UP(needed - space.available, MIB));
}
