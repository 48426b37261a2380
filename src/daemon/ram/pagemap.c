#include "daemon/ram/pagemap.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"
#include "wire/vmm_protocol.h"

#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)
#define ENTRIES_AT_ONCE 8192

int pagemap_open(pid_t pid, struct error *err)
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
int pagemap_mark(int pagemap, uint64_t address, uint64_t pages, uint64_t *private, uint64_t *used,
		 struct error *err)
{
	uint64_t entries[ENTRIES_AT_ONCE];

	for (uint64_t page = 0; page < pages; page += ENTRIES_AT_ONCE) {
		uint64_t count = MIN(pages - page, ENTRIES_AT_ONCE);
		if (pread_full(pagemap, entries, count * sizeof(entries[0]),
			       (address / RAM_PAGE + page) * sizeof(entries[0])) < 0)
			return error_errno(err, "finding the pages that it has written");
		for (uint64_t i = 0, word = page / 64; i < count; i += 64, word++)
			mark_word(entries + i, private + word, used ? used + word : NULL);
	}
	return 0;
}
