/*
 * The file format of an export: a text and then sparse files, in one zstd stream with a checksum.
 * docs/store.md describes the format. Input is untrusted, and malformed input fails with EBADMSG.
 */
#pragma once

#include <zstd.h>

#include "store/store.h"

struct archive {
	int fd; /* Owned by the caller. */
	/* A socket or a pipe. If it hangs up (POLLHUP), the work fails with ECONNRESET. */
	int client;
	ZSTD_CCtx *compressor;
	ZSTD_DCtx *decompressor;
	char *plain;
	char *packed;
	ZSTD_inBuffer input;
	bool in_frame;
};

void archive_close(struct archive *archive);
#define auto_archive __attribute__((cleanup(archive_close)))

/* archive_create() and archive_open() each need a zeroed `archive`. */
int archive_create(struct archive *archive, int fd, int client, const char *text,
		   struct error *err);
/* Returns the text, allocated, or NULL. */
char *archive_open(struct archive *archive, int fd, int client, struct error *err);

int archive_add(struct archive *archive, int file, struct error *err);
int archive_end(struct archive *archive, struct error *err);

/* Extracts the next file as `name` in `dir`. Its size must be from `least` to `most` bytes. */
int archive_extract(struct archive *archive, const struct store *store, int dir, const char *name,
		    uint64_t least, uint64_t most, struct error *err);

/* Verifies the checksum, which no other function does. */
int archive_check_end(struct archive *archive, struct error *err);
