#include "daemon/ops/own.h"

#include "base/bitmap.h"
#include "daemon/ops/capture.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ram/pagemap.h"
#include "daemon/vm/change.h"
#include "daemon/vm/counters.h"
#include "service/allocated.h"
#include "store/file_copy.h"

/* A prime. Families that share a slot only wait for each other to be quiet. */
#define SLOTS 1021

static uint64_t last_forks[SLOTS];

void owning_note_fork(ino_t base)
{
	__atomic_store_n(&last_forks[base % SLOTS], now_ns(), __ATOMIC_RELAXED);
}

uint64_t owning_last_fork(ino_t base)
{
	return __atomic_load_n(&last_forks[base % SLOTS], __ATOMIC_RELAXED);
}

void owning_drop(struct owning *owning)
{
	pthread_mutex_lock(&owning->vm->lock);
	owning->vm->yielder = NULL;
	pthread_mutex_unlock(&owning->vm->lock);

	close_fd(&owning->file);
	frozen_close(&owning->frozen);
	close_fd(&owning->dir);
}

/* From here on the VM's files stay as they are, unless the operation is cancelled. */
static bool begin_yielding(struct vm *vm, struct mapping *mapping)
{
	hold(&vm->lock);
	if (vm->is_acquired || !vm_is_to_become_own(vm))
		return false;
	vm->yielder = operation_current();
	*mapping = (struct mapping){ vm->run.vmm.pid, vm->run.ram_address,
				     vm->spec.memory / RAM_PAGE };
	return true;
}

/* A reflink has a cold page cache. What the guest can now reach without the disk is read in. */
int owning_prepare(struct owning *owning, struct error *err)
{
	struct mapping mapping;
	if (!begin_yielding(owning->vm, &mapping))
		return error_set(err, EAGAIN, "it is busy");

	uint64_t size = mapping.pages * RAM_PAGE;
	auto_free uint64_t *warm = allocated(calloc(bitmap_words(mapping.pages, 1), sizeof(*warm)));
	if ((owning->dir = vm_open_dir(owning->vm, err)) < 0 ||
	    frozen_open(&owning->frozen, owning->dir, size, err) < 0 ||
	    (owning->file = file_create(owning->dir, NULL, size, err)) < 0 ||
	    pagemap_mark(mapping, warm, warm, err) < 0)
		return error_result(err);
	layer_map_mark(&owning->frozen.map, warm);
	working_set_mark_cached(owning->frozen.base, size, warm);
	return frozen_flatten(&owning->frozen, owning->file, warm, err);
}

int owning_finish(struct owning *owning, struct error *err)
{
	auto_acquired struct vm *vm = lifecycle_acquire(owning->vm, err);
	auto_capture struct capture capture = NO_CAPTURE;
	struct phases phases = phases_start();
	if (!vm || operation_check(err) < 0)
		return error_result(err);
	if (!vm_is_live(vm))
		return 0;

	if (capture_init(&capture, vm, RAM_MAKE_OWN, -1, err) < 0)
		return error_result(err);
	capture.ram.flattened = owning->file;
	if (capture_run(&capture, &phases, err) < 0)
		return error_result(err);
	phases.pause_ns = capture.pause_ns;
	counters_add_phases("own", &phases);

	vm_set_becomes_own(vm, owning->dir, false);
	return 0;
}
