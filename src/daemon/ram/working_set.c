#include "daemon/ram/working_set.h"

#include <sys/mman.h>

#include "base/io.h"
#include "daemon/host/parallel.h"
#include "daemon/ram/pagemap.h"
#include "wire/vmm_protocol.h"

#define CHUNK VM_MEMORY_ALIGN
#define MAX_OBSERVED (16 * GIB)

struct working_set working_set_observe(pid_t pid, uint64_t address, uint64_t size)
{
	struct working_set set = { 0 };
	struct error ignored;
	auto_fd int pagemap = pagemap_open(pid, &ignored);

	for (uint32_t chunk = 0; chunk < MIN(size, MAX_OBSERVED) / CHUNK; chunk++) {
		uint64_t entries[CHUNK / RAM_PAGE];
		uint64_t first = (address + chunk * CHUNK) / RAM_PAGE;
		if (set.count == WORKING_SET_MAX ||
		    pread_full(pagemap, entries, sizeof(entries), first * sizeof(entries[0])) < 0)
			break;

		uint64_t flags = 0;
		for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
			flags |= entries[i];
		if (flags & PAGEMAP_PRESENT)
			set.chunks[set.count++] = chunk;
	}
	return set;
}

bool working_set_touches(const struct working_set *set, uint64_t offset, uint64_t size)
{
	for (uint32_t i = 0; i < set->count; i++)
		if (set->chunks[i] >= offset / CHUNK && set->chunks[i] * CHUNK < offset + size)
			return true;
	return false;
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
	struct prefetch job = { .set = set, .size = size };
	job.base = set->count ? mmap(NULL, size, PROT_READ, MAP_SHARED, ram, 0) : MAP_FAILED;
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
