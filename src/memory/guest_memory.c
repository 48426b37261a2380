#include "memory/guest_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "base/io.h"

/* Aligned, or neither the host nor KVM could use huge pages for it. */
static uint8_t *reserve(uint64_t size)
{
	uint8_t *area = mmap(NULL, size + VM_MEMORY_ALIGN, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (area == MAP_FAILED)
		return NULL;

	uint64_t before = -(uintptr_t)area % VM_MEMORY_ALIGN;
	if (before)
		munmap(area, before);
	munmap(area + before + size, VM_MEMORY_ALIGN - before);
	return area + before;
}

int guest_memory_reserve(struct guest_memory *memory, uint64_t size, struct error *err)
{
	if (size < VM_MIN_MEMORY || size > VM_MAX_MEMORY || size % VM_MEMORY_ALIGN != 0)
		return error_set(err, EINVAL, "a VM cannot have %ju bytes of memory",
				 (uintmax_t)size);

	*memory = (struct guest_memory){
		.base = reserve(size),
		.size = size,
		.low_size = MIN(size, MEMORY_HOLE_START),
	};
	if (!memory->base)
		return error_errno(err, "mapping %ju MiB of guest memory", (uintmax_t)(size / MIB));
	return 0;
}

static int check_file(const struct guest_memory *memory, int fd, struct error *err)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return error_errno(err, "examining the memory file");
	if ((uint64_t)status.st_size != memory->size)
		return error_set(err, EBADMSG, "a memory file has %jd bytes instead of %ju",
				 (intmax_t)status.st_size, (uintmax_t)memory->size);
	return 0;
}

static int check_runs(const struct guest_memory *memory, const struct page_runs *runs,
		      struct error *err)
{
	if (runs->count > PAGE_RUNS_MAX)
		return error_set(err, EINVAL, "too many runs of memory");
	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++)
		if (((uint64_t)run->first + run->pages) * RAM_PAGE > memory->size)
			return error_set(err, EINVAL, "a run is beyond the end of memory");
	return 0;
}

static int map_range(struct guest_memory *memory, int fd, enum ram_mode mode, uint64_t offset,
		     uint64_t size, struct error *err)
{
	/* Without NORESERVE, each borrower would be charged for all of its RAM. */
	int flags = MAP_FIXED | (mode == RAM_OWN ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE);

	if (mmap(memory->base + offset, size, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset) ==
	    MAP_FAILED)
		return error_errno(err, "mapping guest memory");
	return 0;
}

static bool move(void *from, void *to, uint64_t size)
{
	return mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
}

/* Moving a mapping takes a step for each page table, and unmapping it one for each page. */
static bool retire(struct guest_memory *memory)
{
	if (memory->mode != RAM_OWN || memory->retired)
		return false;
	memory->retired = reserve(memory->size);
	return memory->retired && move(memory->base, memory->retired, memory->size);
}

int guest_memory_map(struct guest_memory *memory, int fd, enum ram_mode mode, struct error *err)
{
	if (check_file(memory, fd, err) < 0)
		return error_result(err);

	bool retired = retire(memory);
	if (map_range(memory, fd, mode, 0, memory->size, err) < 0) {
		if (retired && move(memory->retired, memory->base, memory->size))
			memory->retired = NULL;
		return error_result(err);
	}
	memory->mode = mode;

	/*
	 * 2 MiB folios keep the file's extents few, and so reflinks quick. RANDOM stops each fault
	 * from reading the next 2 MiB as well. Both are hints, which a host may ignore.
	 */
	(void)madvise(memory->base, memory->size, MADV_HUGEPAGE);
	(void)madvise(memory->base, memory->size, MADV_RANDOM);
	return 0;
}

int guest_memory_map_layer(struct guest_memory *memory, int fd, const struct page_runs *runs,
			   struct error *err)
{
	if (memory->mode != RAM_BORROWED)
		return error_set(err, EINVAL, "only borrowed memory has layers");
	if (check_file(memory, fd, err) < 0 || check_runs(memory, runs, err) < 0)
		return error_result(err);

	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++)
		if (map_range(memory, fd, RAM_BORROWED, run->first * RAM_PAGE,
			      run->pages * RAM_PAGE, err) < 0)
			return error_result(err);
	return 0;
}

void guest_memory_settle(struct guest_memory *memory)
{
	(void)madvise(memory->base, memory->size, MADV_DONTDUMP);
	if (memory->retired)
		munmap(take_ptr(memory->retired), memory->size);
}

int guest_memory_save(const struct guest_memory *memory, int fd, const struct page_runs *runs,
		      struct error *err)
{
	if (check_runs(memory, runs, err) < 0)
		return error_result(err);

	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++) {
		uint64_t offset = run->first * RAM_PAGE;
		if (pwrite_full(fd, memory->base + offset, run->pages * RAM_PAGE, offset) < 0)
			return error_errno(err, "writing to the store");
	}
	return 0;
}

void guest_memory_discard(const struct guest_memory *memory, void *pointer, uint64_t size)
{
	uint64_t before = -(uintptr_t)pointer % RAM_PAGE;

	if (size >= before + RAM_PAGE)
		(void)madvise((uint8_t *)pointer + before, (size - before) / RAM_PAGE * RAM_PAGE,
			      memory->mode == RAM_OWN ? MADV_REMOVE : MADV_DONTNEED);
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
		bitmap_mark(memory->dirty, RAM_PAGE,
			    (uint64_t)((const uint8_t *)pointer - memory->base), size);
}
