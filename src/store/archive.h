/*
 * The container of an export: a text and sparse files, in one zstd stream with a checksum.
 * docs/store.md describes it. What is read is untrusted, and fails with EBADMSG.
 */
#pragma once

#include <zstd.h>

#include "store/store.h"

struct archive {
	int fd;	    /* The caller's. */
	int client; /* A socket whose hang-up cancels the work. */
	ZSTD_CCtx *compressor;
	ZSTD_DCtx *decompressor;
	char *plain;
	char *packed;
	ZSTD_inBuffer input;
	bool in_frame;
};

void archive_close(struct archive *archive);
#define auto_archive __attribute__((cleanup(archive_close)))

/* Each of these starts from a zeroed archive. */
int archive_create(struct archive *archive, int fd, int client, const char *text,
		   struct error *err);
/* Returns the text, allocated, or NULL. */
char *archive_open(struct archive *archive, int fd, int client, struct error *err);

int archive_add(struct archive *archive, int file, struct error *err);
int archive_end(struct archive *archive, struct error *err);

/* Makes the next file, which must have from `least` to `most` bytes, as `name` in `dir`. */
int archive_extract(struct archive *archive, const struct store *store, int dir, const char *name,
		    uint64_t least, uint64_t most, struct error *err);

/* Only this verifies the checksum. */
int archive_check_end(struct archive *archive, struct error *err);
