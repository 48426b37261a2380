#include "memory/guest_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "base/vmm_protocol.h"

int guest_memory_map(struct guest_memory *memory, int fd, struct error *err)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return error_errno(err, "examining the memory file");

	uint64_t size = (uint64_t)status.st_size;
	if (size < VM_MIN_MEMORY || size > VM_MAX_MEMORY || size % VM_MEMORY_ALIGN != 0)
		return error_set(err, EINVAL, "a memory file cannot have %ju bytes",
				 (uintmax_t)size);

	void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (base == MAP_FAILED)
		return error_errno(err, "mapping %ju MiB of guest memory", (uintmax_t)(size / MIB));

	/*
	 * 2 MiB folios keep the file's extents few, and so reflinks quick. RANDOM stops each fault
	 * from reading the next 2 MiB as well. All three are hints, which a host may ignore.
	 */
	(void)madvise(base, size, MADV_HUGEPAGE);
	(void)madvise(base, size, MADV_RANDOM);
	(void)madvise(base, size, MADV_DONTDUMP);

	*memory = (struct guest_memory){
		.base = base,
		.size = size,
		.low_size = MIN(size, MEMORY_HOLE_START),
	};
	return 0;
}

void *guest_memory_at(const struct guest_memory *memory, uint64_t address, uint64_t size)
{
	uint64_t offset = address;
	uint64_t limit = memory->low_size;

	if (address >= MEMORY_HOLE_END) {
		offset = address - MEMORY_HOLE_END + memory->low_size;
		limit = memory->size;
	}
	if (offset >= limit || size > limit - offset)
		return NULL;
	return memory->base + offset;
}

void guest_memory_written(struct guest_memory *memory, const void *pointer, uint64_t size)
{
	if (memory->dirty)
		bitmap_mark(memory->dirty, DIRTY_RAM_UNIT,
			    (uint64_t)((const uint8_t *)pointer - memory->base), size);
}
