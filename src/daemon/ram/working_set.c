#include "daemon/ram/working_set.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/bitmap.h"
#include "daemon/host/parallel.h"
#include "wire/vmm_protocol.h"

#define CHUNK VM_MEMORY_ALIGN
#define CHUNK_PAGES (CHUNK / RAM_PAGE)

struct working_set working_set_from_pages(const uint64_t *used, uint64_t *page, uint64_t pages)
{
	struct working_set set = { 0 };

	for (; set.count < WORKING_SET_MAX && (*page = bitmap_find(used, pages, *page, 0)) < pages;
	     *page = roundup(*page + 1, CHUNK_PAGES))
		set.chunks[set.count++] = (uint32_t)(*page / CHUNK_PAGES);
	return set;
}

bool working_set_touches(const struct working_set *set, uint64_t offset, uint64_t size)
{
	for (uint32_t i = 0; i < set->count; i++)
		if (set->chunks[i] >= offset / CHUNK && set->chunks[i] * CHUNK < offset + size)
			return true;
	return false;
}

void working_set_mark_cached(int ram, uint64_t size, uint64_t *pages)
{
	struct sysinfo info;
	char *base =
		sysinfo(&info) < 0 ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_SHARED, ram, 0);
	if (base == MAP_FAILED)
		return;

	uint64_t room = (uint64_t)info.freeram * info.mem_unit / CHUNK;
	for (uint64_t offset = 0; room && offset < size; offset += CHUNK) {
		unsigned char cached[CHUNK_PAGES];
		if (mincore(base + offset, CHUNK, cached) == 0 &&
		    memchr(cached, 1, sizeof(cached))) {
			bitmap_mark(pages, 1, offset / RAM_PAGE, 1);
			room--;
		}
	}
	munmap(base, size);
}

struct prefetch {
	const struct working_set *set;
	char *base;
	uint64_t size;
};

static int prefetch_chunk(void *context, size_t index, struct error *err)
{
	(void)err;
	const struct prefetch *job = context;
	uint64_t chunk = job->set->chunks[index];

	if (chunk < job->size / CHUNK)
		(void)madvise(job->base + chunk * CHUNK, CHUNK, MADV_POPULATE_READ);
	return 0;
}

/* By faults, as in the VMM. WILLNEED needs no threads, but fills the cache with small folios. */
void working_set_prefetch(const struct working_set *set, int ram, uint64_t size)
{
	/* Opened anew, because the kernel gives one open file only 100 large folios in this way. */
	auto_fd int own = set->count ? open(fd_path(ram, NULL).text, O_RDONLY | O_CLOEXEC) : -1;
	struct prefetch job = { .set = set, .size = size };
	job.base = own < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, own, 0);
	if (job.base == MAP_FAILED)
		return;
	(void)madvise(job.base, size, MADV_HUGEPAGE);
	(void)madvise(job.base, size, MADV_RANDOM);

	struct error ignored;
	parallel_for(set->count, prefetch_chunk, &job, &ignored);
	munmap(job.base, size);
}

json_t *working_set_to_json(const struct working_set *set)
{
	json_t *array = json_array();
	for (uint32_t i = 0; i < set->count; i++)
		json_array_append_new(array, json_integer(set->chunks[i]));
	return array;
}

struct working_set working_set_from_json(const json_t *array)
{
	struct working_set set = { .count =
					   (uint32_t)MIN(json_array_size(array), WORKING_SET_MAX) };
	for (uint32_t i = 0; i < set.count; i++)
		set.chunks[i] = (uint32_t)json_integer_value(json_array_get(array, i));
	return set;
}
