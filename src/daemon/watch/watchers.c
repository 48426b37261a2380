#include "daemon/watch/watchers.h"

#include <fcntl.h>

#include "daemon/ops/lifecycle.h"

/* Acquiring the VM does all the work. */
static void handle_exit(struct vm *found)
{
	struct error ignored;
	auto_operation struct operation operation = { 0 };

	operation_begin_background(&operation);
	struct vm *vm = lifecycle_acquire(found, &ignored);
	vm_release(&vm);
}

static void sync_record(struct vm *vm)
{
	struct error ignored;
	auto_fd int dir = vm_open_dir(vm, &ignored);
	auto_fd int record = openat(dir, FILE_RECORD, O_RDONLY | O_CLOEXEC);

	(void)fsync(record);
}

static const struct watcher *const table[JOB_KINDS] = {
	[JOB_EXIT] = &(const struct watcher){ handle_exit },
	[JOB_SYNC] = &(const struct watcher){ sync_record },
	[JOB_WAKE] = &wake_watcher,
	[JOB_IDLE] = &idle_watcher,
	[JOB_HEALTH] = &health_watcher,
	[JOB_RESTART] = &restart_watcher,
	[JOB_SPACE] = &space_watcher,
	[JOB_OWN] = &own_watcher,
	[JOB_GUEST_FORK] = &guest_fork_watcher,
	[JOB_FOLDERS] = &folder_watcher,
};

void watchers_init(void)
{
	jobs_init(table);
}
