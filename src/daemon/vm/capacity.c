#include "daemon/vm/capacity.h"

#include <fcntl.h>
#include <sys/stat.h>

/* A VMM, KVM's structures for it, and what a Linux guest writes as it takes its identity. */
#define CHILD_MEMORY (4 * MIB)
#define VCPU_MEMORY (256 * KIB)
/* Its directory and its small files. */
#define CHILD_STORE (64 * KIB)
/* The least that any guest touches. With own RAM each costs that much page cache and store. */
#define MIN_CHUNKS 2

static uint64_t allocated(int dir, const char *name)
{
	struct stat status;
	return fstatat(dir, name, &status, 0) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
}

static uint64_t touched_at_start(struct vm *vm)
{
	uint64_t chunks = vm_working_set(vm).count;
	return MAX(chunks, MIN_CHUNKS) * VM_MEMORY_ALIGN;
}

static int refuse(int code, const char *what, size_t count, uint64_t each, uint64_t available,
		  const char *cure, struct error *err)
{
	return error_set(
		err, code,
		"%zu %s at least %ju MiB of %s, and %ju MiB is free: there is room for %ju%s",
		count, count == 1 ? "child needs" : "children need",
		(uintmax_t)DIV_ROUND_UP(count * each, MIB), what, (uintmax_t)(available / MIB),
		(uintmax_t)(available / each), cure);
}

int capacity_check(struct vm *parent, size_t count, enum ram_mode mode, struct error *err)
{
	const struct store *store = &host.store;
	uint64_t memory = CHILD_MEMORY + parent->spec.cpus * VCPU_MEMORY;
	uint64_t space = CHILD_STORE;

	if (mode == RAM_OWN) {
		uint64_t touched = touched_at_start(parent);
		memory += touched;
		space += store->reflink ? touched : 0;
	}
	if (!store->reflink) {
		auto_fd int dir = vm_open_dir(parent, err);
		if (dir < 0)
			return dir;
		space += mode == RAM_OWN ? allocated(dir, FILE_RAM) : 0;
		for (size_t i = 0; i < VM_MAX_DISKS; i++)
			if (disk_is_writable(&parent->spec.disks[i]))
				space += allocated(dir, disk_name(i));
	}

	const char *cure = mode == RAM_OWN ? ", or more with --ram borrowed" : "";
	uint64_t total, free_space,
		free_memory = proc_sum_kib("/proc/meminfo",
					   (const char *[]){ "MemAvailable:", "SwapFree:", NULL });
	store_space(store, &total, &free_space);
	if (count * memory > free_memory)
		return refuse(ENOMEM, "memory", count, memory, free_memory, cure, err);
	if (count * space > free_space)
		return refuse(ENOSPC, "the store", count, space, free_space, cure, err);
	return 0;
}

int capacity_check_wake(struct vm *vm, struct error *err)
{
	uint64_t total, available, needed = vm->run.ram == RAM_OWN ? touched_at_start(vm) : 0;

	store_space(&host.store, &total, &available);
	if (needed <= available)
		return 0;
	return error_set(
		err, ENOSPC,
		"it may need %ju MiB of the store, and %ju MiB is free; make room with `vmctl rm`",
		(uintmax_t)(needed / MIB), (uintmax_t)(available / MIB));
}
