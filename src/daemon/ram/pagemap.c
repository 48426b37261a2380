#include "daemon/ram/pagemap.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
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
#define PAGEMAP_FRAME ((UINT64_C(1) << 55) - 1)
#define ENTRIES_AT_ONCE 8192
#define HUGE_PAGE_ENTRIES 512

static int open_pagemap(pid_t pid, struct error *err)
{
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/%d/pagemap", pid);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_errno(err, "opening %s", path) : fd;
}

static uint64_t read_entry(int fd, uint64_t index)
{
	uint64_t entry;
	return pread_full(fd, &entry, sizeof(entry), index * sizeof(entry)) < 0 ? 0 : entry;
}

/*
 * Before Linux 6.1.103 and 6.10.3, a file's huge page lacks PAGEMAP_FILE and so passes for private.
 * Only root is told the frame, by which to ask. Without that, a capture copies more than it must.
 */
static void mend_huge_page(int pagemap, uint64_t index, uint64_t *entries)
{
	uint64_t frame = entries[0] & PAGEMAP_FRAME;
	if ((entries[0] & (PAGEMAP_PRESENT | PAGEMAP_FILE)) != PAGEMAP_PRESENT || !frame ||
	    frame % HUGE_PAGE_ENTRIES)
		return;

	auto_fd int frames = open("/proc/kpageflags", O_RDONLY | O_CLOEXEC);
	uint64_t flags = read_entry(frames, frame) & (1 << KPF_THP | 1 << KPF_ANON);
	/* Read again, in case the frame has gone to another use meanwhile. */
	if (flags != 1 << KPF_THP || read_entry(pagemap, index) != entries[0])
		return;
	for (uint64_t i = 0, first = entries[0]; i < HUGE_PAGE_ENTRIES && entries[i] == first + i;
	     i++)
		entries[i] |= PAGEMAP_FILE;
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

/* RAM is a whole number of huge pages. */
static int mark(int pagemap, struct mapping mapping, uint64_t *private, uint64_t *used,
		struct error *err)
{
	uint64_t entries[ENTRIES_AT_ONCE], pages = mapping.pages;

	for (uint64_t page = 0; page < pages; page += ENTRIES_AT_ONCE) {
		uint64_t count = MIN(pages - page, ENTRIES_AT_ONCE);
		if (pread_full(pagemap, entries, count * sizeof(entries[0]),
			       (mapping.address / RAM_PAGE + page) * sizeof(entries[0])) < 0)
			return error_errno(err, "finding the pages that it has written");
		for (uint64_t i = 0; i < count; i += HUGE_PAGE_ENTRIES)
			mend_huge_page(pagemap, mapping.address / RAM_PAGE + page + i, entries + i);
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
