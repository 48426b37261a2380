#include "daemon/ram/pagemap.h"

#include <fcntl.h>
#include <poll.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "base/thread.h"
#include "base/util.h"
#include "service/allocated.h"
#include "wire/vmm_protocol.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)
#define ENTRIES_AT_ONCE 8192

static int open_pagemap(pid_t pid, struct error *err)
{
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/%d/pagemap", pid);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_errno(err, "opening %s", path) : fd;
}

static void mark_word(const uint64_t *entries, uint64_t *private, uint64_t *used)
{
	uint64_t any = 0;

	for (unsigned i = 0; i < 64; i++)
		any |= entries[i];
	for (unsigned i = 0; any & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) && i < 64; i++) {
		uint64_t bit =
			entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) ? UINT64_C(1) << i : 0;
		*private |= entries[i] & PAGEMAP_FILE ? 0 : bit;
		if (used)
			*used |= bit;
	}
}

/* RAM is a whole number of bitmap words. */
static int mark(int pagemap, struct mapping mapping, uint64_t *private, uint64_t *used,
		struct error *err)
{
	uint64_t entries[ENTRIES_AT_ONCE], pages = mapping.pages;

	for (uint64_t page = 0; page < pages; page += ENTRIES_AT_ONCE) {
		uint64_t count = MIN(pages - page, ENTRIES_AT_ONCE);
		if (pread_full(pagemap, entries, count * sizeof(entries[0]),
			       (mapping.address / RAM_PAGE + page) * sizeof(entries[0])) < 0)
			return error_errno(err, "finding the pages that it has written");
		for (uint64_t i = 0, word = page / 64; i < count; i += 64, word++)
			mark_word(entries + i, private + word, used ? used + word : NULL);
	}
	return 0;
}

int pagemap_mark(struct mapping mapping, uint64_t *private, uint64_t *used, struct error *err)
{
	auto_fd int pagemap = open_pagemap(mapping.pid, err);
	return pagemap < 0 ? pagemap : mark(pagemap, mapping, private, used, err);
}

static void *sample(void *argument)
{
	struct error ignored; /* What is learned is only a hint. */
	auto_free struct sample_job *job = argument;
	auto_fd int pagemap = open_pagemap(job->mapping.pid, &ignored);
	uint64_t words = bitmap_words(job->mapping.pages, 1), *kept = NULL;

	for (int ms = job->first_ms; ms <= job->last_ms; ms = MAX(2 * ms, 1)) {
		poll(NULL, 0, ms);
		auto_free uint64_t *next = calloc(2 * words, sizeof(*next));
		if (!next || mark(pagemap, job->mapping, next, next + words, &ignored) < 0 ||
		    (job->max_written && bitmap_count(next, words) > job->max_written) ||
		    (job->max_used && bitmap_count(next + words, words) > job->max_used))
			break;
		free(kept);
		kept = take_ptr(next);
	}
	job->done(job->context, kept, job->mapping.pages);
	return NULL;
}

void pagemap_sample(struct sample_job job)
{
	struct error ignored;
	struct sample_job *copy = allocated(malloc(sizeof(*copy)));

	*copy = job;
	if (thread_start(sample, copy, &ignored) == 0)
		return;
	free(copy);
	job.done(job.context, NULL, 0);
}
