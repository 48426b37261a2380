#include "daemon/pagemap.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"
#include "base/vmm_protocol.h"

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

static uint64_t private_bits(const uint64_t *entries)
{
	uint64_t any = 0, bits = 0;

	for (unsigned i = 0; i < 64; i++)
		any |= entries[i];
	for (unsigned i = 0; any & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) && i < 64; i++)
		if (entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) &&
		    !(entries[i] & PAGEMAP_FILE))
			bits |= UINT64_C(1) << i;
	return bits;
}

/* RAM is a whole number of bitmap words. */
int pagemap_mark_private(pid_t pid, uint64_t address, uint64_t pages, uint64_t *bitmap,
			 struct error *err)
{
	uint64_t entries[ENTRIES_AT_ONCE];
	auto_fd int pagemap = pagemap_open(pid, err);
	if (pagemap < 0)
		return pagemap;

	for (uint64_t page = 0; page < pages; page += ENTRIES_AT_ONCE) {
		uint64_t count = MIN(pages - page, ENTRIES_AT_ONCE);
		if (pread_full(pagemap, entries, count * sizeof(entries[0]),
			       (address / RAM_PAGE + page) * sizeof(entries[0])) < 0)
			return error_errno(err, "finding the pages that it has written");
		for (uint64_t i = 0; i < count; i += 64)
			bitmap[(page + i) / 64] |= private_bits(entries + i);
	}
	return 0;
}
