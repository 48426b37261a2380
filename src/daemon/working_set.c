#include "daemon/working_set.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/vmm_protocol.h"

#define CHUNK VM_MEMORY_ALIGN
#define PAGE_SIZE 4096
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define MAX_OBSERVED (16 * GIB)
#define PREFETCH_THREADS 4

struct working_set working_set_observe(pid_t pid, uint64_t address, uint64_t size)
{
	struct working_set set = { 0 };
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/%d/pagemap", pid);
	auto_fd int pagemap = open(path, O_RDONLY | O_CLOEXEC);

	for (uint32_t chunk = 0; chunk < MIN(size, MAX_OBSERVED) / CHUNK; chunk++) {
		uint64_t entries[CHUNK / PAGE_SIZE];
		uint64_t first = (address + chunk * CHUNK) / PAGE_SIZE;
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

struct prefetch {
	const struct working_set *set;
	char *base;
	uint64_t size;
	uint32_t next;
};

static void *prefetch_chunks(void *argument)
{
	struct prefetch *job = argument;

	for (uint32_t i;
	     (i = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->set->count;)
		if (job->set->chunks[i] < job->size / CHUNK)
			(void)madvise(job->base + job->set->chunks[i] * CHUNK, CHUNK,
				      MADV_POPULATE_READ);
	return NULL;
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

	pthread_t helpers[PREFETCH_THREADS - 1];
	size_t started = 0;
	while (started < ARRAY_SIZE(helpers) &&
	       pthread_create(&helpers[started], NULL, prefetch_chunks, &job) == 0)
		started++;
	prefetch_chunks(&job);
	while (started > 0)
		pthread_join(helpers[--started], NULL);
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
