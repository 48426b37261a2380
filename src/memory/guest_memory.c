#include "memory/guest_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "base/io.h"

/*
 * Until RAM is mapped its place is a hole, because replacing even an empty mapping has KVM search
 * all of it. Linux fills a hole from one end, so other mappings land in these margins.
 */
#define MARGIN (4 * GIB)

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

	uint8_t *area = reserve(size + 2 * MARGIN);
	if (!area)
		return error_errno(err, "mapping %ju MiB of guest memory", (uintmax_t)(size / MIB));
	munmap(area, size + 2 * MARGIN);

	*memory = (struct guest_memory){
		.base = area + MARGIN,
		.size = size,
		.low_size = MIN(size, MEMORY_HOLE_START),
	};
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

/* With no `at`, wherever there is room. */
static uint8_t *map_range(const struct guest_memory *memory, void *at, int fd, enum ram_mode mode,
			  uint64_t offset, uint64_t size, struct error *err)
{
	/* Without NORESERVE, each borrower would be charged for all of its RAM. */
	int flags = mode == RAM_OWN ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
	int fixed = memory->mode ? MAP_FIXED : MAP_FIXED_NOREPLACE;

	at = mmap(at, size, PROT_READ | PROT_WRITE, flags | (at ? fixed : 0), fd, (off_t)offset);
	if (at != MAP_FAILED)
		return at;
	error_format_errno(err, "mapping guest memory");
	return NULL;
}

/*
 * 2 MiB folios keep the file's extents few, and so reflinks and freezes quick. RANDOM stops each
 * fault from reading the next 2 MiB as well. But since Linux 6.18 a file's faults get small folios
 * once 100 of them have missed the cache, unless it is SEQUENTIAL, and own RAM grows by such
 * misses. All are hints, which a host may ignore.
 */
static void advise_base(void *at, uint64_t size, enum ram_mode mode)
{
	(void)madvise(at, size, MADV_HUGEPAGE);
	(void)madvise(at, size, mode == RAM_OWN ? MADV_SEQUENTIAL : MADV_RANDOM);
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
	if (!map_range(memory, memory->base, fd, mode, 0, memory->size, err)) {
		if (retired && move(memory->retired, memory->base, memory->size))
			memory->retired = NULL;
		return error_result(err);
	}
	memory->mode = mode;
	advise_base(memory->base, memory->size, mode);
	return 0;
}

int guest_memory_check_layer(const struct guest_memory *memory, int fd,
			     const struct page_runs *runs, struct error *err)
{
	if (memory->mode != RAM_BORROWED)
		return error_set(err, EINVAL, "only borrowed memory has layers");
	return check_file(memory, fd, err) < 0 ? error_result(err) : check_runs(memory, runs, err);
}

int guest_memory_map_layer(struct guest_memory *memory, int fd, const struct page_runs *runs,
			   struct error *err)
{
	if (guest_memory_check_layer(memory, fd, runs, err) < 0)
		return error_result(err);

	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++) {
		uint64_t offset = run->first * RAM_PAGE;
		if (!map_range(memory, memory->base + offset, fd, RAM_BORROWED, offset,
			       run->pages * RAM_PAGE, err))
			return error_result(err);
	}
	return 0;
}

/* With pages to keep, the new mapping is made aside, and moved into place once it has them. */
int guest_memory_remap(struct guest_memory *memory, int fd, struct page_run run, bool is_base,
		       struct error *err)
{
	uint64_t limit = (uint64_t)run.first + run.pages;
	uint64_t offset = run.first * RAM_PAGE, size = run.pages * RAM_PAGE;
	bool keeps_any = bitmap_find(memory->dirty, limit, run.first, 0) < limit;

	uint8_t *old = memory->base + offset;
	uint8_t *new =
		map_range(memory, keeps_any ? NULL : old, fd, RAM_BORROWED, offset, size, err);
	if (!new)
		return error_result(err);
	if (is_base)
		advise_base(new, size, RAM_BORROWED);

	for (uint64_t first, end = run.first; bitmap_next_run(memory->dirty, limit, &first, &end);)
		memcpy(new + (first - run.first) * RAM_PAGE, memory->base + first * RAM_PAGE,
		       (end - first) * RAM_PAGE);
	if (keeps_any && !move(new, old, size)) {
		error_format_errno(err, "moving guest memory");
		munmap(new, size);
		return error_result(err);
	}
	return 0;
}

static int save_run(const struct guest_memory *memory, int fd, uint64_t first, uint64_t pages,
		    struct error *err)
{
	if (pwrite_full(fd, memory->base + first * RAM_PAGE, pages * RAM_PAGE, first * RAM_PAGE) <
	    0)
		return error_errno(err, "writing to the store");
	return 0;
}

int guest_memory_own(struct guest_memory *memory, int fd, struct page_run run, struct error *err)
{
	uint64_t limit = (uint64_t)run.first + run.pages;
	uint64_t offset = run.first * RAM_PAGE, size = run.pages * RAM_PAGE;

	for (uint64_t first, end = run.first; bitmap_next_run(memory->dirty, limit, &first, &end);)
		if (save_run(memory, fd, first, end - first, err) < 0)
			return error_result(err);
	if (!map_range(memory, memory->base + offset, fd, RAM_OWN, offset, size, err))
		return error_result(err);
	advise_base(memory->base + offset, size, RAM_OWN);
	return 0;
}

int guest_memory_populate(const struct guest_memory *memory, const struct page_runs *runs,
			  bool for_writing, struct error *err)
{
	if (check_runs(memory, runs, err) < 0)
		return error_result(err);
	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++)
		(void)madvise(memory->base + run->first * RAM_PAGE, run->pages * RAM_PAGE,
			      for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
	return 0;
}

void guest_memory_hide(const struct guest_memory *memory)
{
	(void)madvise(memory->base, memory->size, MADV_DONTDUMP);
}

void guest_memory_unmap_retired(struct guest_memory *memory)
{
	if (memory->retired)
		munmap(take_ptr(memory->retired), memory->size);
}

int guest_memory_save(const struct guest_memory *memory, int fd, const struct page_runs *runs,
		      struct error *err)
{
	if (check_runs(memory, runs, err) < 0)
		return error_result(err);

	for (const struct page_run *run = runs->list; run < runs->list + runs->count; run++)
		if (save_run(memory, fd, run->first, run->pages, err) < 0)
			return error_result(err);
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
