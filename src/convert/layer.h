/* Reads a layer: a tar archive that is plain, or compressed with gzip or zstd. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "convert/limits.h"

/* Called for each entry. The function may read the entry's data from `tar`. */
typedef int layer_entry_fn(void *context, struct archive *tar, struct archive_entry *entry,
			   struct error *err);

/* Unless it is NULL, `diff_id` is the SHA-256, in hex, that the uncompressed archive must have. */
int layer_read(int fd, const char *diff_id, layer_entry_fn *visit, void *context,
	       struct error *err);

/* Fails with libarchive's last error message. */
int layer_damaged(struct archive *archive, struct error *err);
