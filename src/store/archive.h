/*
 * The file format of an export, and of a pushed snapshot's pieces: a text and then sparse files, in
 * one zstd stream with a checksum. docs/store.md describes the format. Input is untrusted, and
 * malformed input fails with EBADMSG.
 */
#pragma once

#include <zstd.h>

#include "store/store.h"

#define ARCHIVE_MAX_EXTENT (UINT64_C(1) << 20)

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

/* As archive_add(), of a file that has only the given extents. They must be in order. */
int archive_begin_file(struct archive *archive, uint64_t size, struct error *err);
int archive_add_extent(struct archive *archive, uint64_t offset, const void *bytes, size_t size,
		       struct error *err);
int archive_end_file(struct archive *archive, struct error *err);

/* Extracts the next file as `name` in `dir`. Its size must be from `least` to `most` bytes. */
int archive_extract(struct archive *archive, const struct store *store, int dir, const char *name,
		    uint64_t least, uint64_t most, struct error *err);

/* Writes the next file's extents, of `most_data` bytes at most, over a file of the same size. */
int archive_patch(struct archive *archive, const struct store *store, int dir, const char *name,
		  uint64_t most_data, struct error *err);

/* Verifies the checksum, which no other function does. */
int archive_check_end(struct archive *archive, struct error *err);
